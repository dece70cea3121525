"""What a mechanism is, and the paper's own.

- base.py, traits.py and anonymiser.py: the classes to derive from.
- sender.py and adapters.py: how one runs, whichever way it was written.
- chain.py, guarantees.py and spec.py: several in a row, and their text.
- likelihood.py: what a report says. For a mechanism with none built in, see stated.py,
  estimated.py and rings.py.
- laplace.py (with voronoi.py), lp.py and transprotect.py: those of the paper.
"""
