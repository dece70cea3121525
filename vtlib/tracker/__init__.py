"""The smoother, which learns a mechanism's noise from history and follows vehicles through it.

Read in this order:

- smoother.py: the attack.
- selection.py: how it chooses among trackers, on validation vehicles.
- tracker.py: one tracker, and which ones history gives grounds for.
- noise.py, with densities.py: a model of noise, and how it is fitted.
- emissions.py, arcs.py, lattice.py and retrace.py: inference under that model.
- bias.py, shift_search.py and map_matching.py: steps before and after the inference.
"""
