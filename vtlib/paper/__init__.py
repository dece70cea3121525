"""The paper's published values and claims, and its numbered tables and figures.

The public names are listed in `__init__.pyi`. `vtlib.Study` writes the tables and figures.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
