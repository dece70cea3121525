"""How closely can a vehicle that obfuscates its location still be tracked, and at what cost?

The public names are listed in `__init__.pyi`. They load on first use, so that commands and workers
start quickly. Everything else may change.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
