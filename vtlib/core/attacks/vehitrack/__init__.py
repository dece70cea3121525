"""VehiTrack: reachable sets and a Bayesian filter, then a BiLSTM."""

import lazy_loader

# Old notebooks import the class from here.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submod_attrs={"phase2": ["VehiTrack"]})
