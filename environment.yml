# Create and activate it, then: pip install -e . && make check
# pip adds only osmium, which reads OpenStreetMap files.
name: vtlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - hatchling>=1.27
  - bokeh>=3.6
  - charset-normalizer>=3.4
  - click>=8.2
  - cloudpickle>=3
  - filelock>=3.12
  - geopandas>=1
  - ipykernel>=6.29
  - ipywidgets>=8
  - jinja2>=3.1
  - jupyter_client>=8.6
  - jupyterlab>=4
  - lazy-loader>=0.4
  - matplotlib-base>=3.9
  - nbformat>=5.10
  - networkx>=3.3
  - numba>=0.61
  - numpy>=2.2
  - openpyxl>=3.1
  - osmnx>=2.1,<3
  - pandas>=3
  - papermill>=2.7,<3
  - pillow>=10
  - psutil>=6
  - pyarrow>=19
  - pydantic>=2.9,<3
  - pyproj>=3.6
  - python-tzdata
  - pytorch-cpu>=2.6,<2.14
  - pytorch_geometric>=2.7
  - pyyaml>=6
  - randomgen>=2.1
  - requests>=2.32
  - scipy>=1.15
  - seaborn-base>=0.13
  - shapely>=2.0.4
  - threadpoolctl>=3.5
  - tqdm>=4.66
  # For --scheduler, hexagonal cells and the tests
  - distributed>=2025.1
  - h3-py>=4
  - hmmlearn
  - hypothesis
  - mypy
  - playwright-python
  - pytest
  - pytest-xdist>=3.8
  - ruff
  - types-pyyaml
