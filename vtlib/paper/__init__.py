"""The paper's published values and claims, and a study's output folder.

The public names are listed in `__init__.pyi`. The figures and tables are cells of the notebooks.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
