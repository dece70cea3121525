"""Where the notebooks, the parameter files, the data and the outputs lie."""

import os
from pathlib import Path

from vtlib.core.cache import PACKAGE
from vtlib.core.shipped import shipped


def notebook_dir() -> Path:
    """The folder of the notebook that JupyterLab is running, or else the working folder."""
    running = Path(os.environ.get("JPY_SESSION_NAME", ""))
    return running.resolve().parent if os.path.isfile(running) else Path.cwd()


def home() -> Path:
    """The folder that holds `notebooks/`; for a user who has none, the working folder."""
    here = Path.cwd()
    beside = [notebook_dir().parent] if notebook_dir() != here else []
    for folder in (*beside, here, *here.parents):
        if os.path.isfile(folder / "notebooks" / "audit.ipynb") and folder.parent != PACKAGE:
            return folder
    return here if shipped("notebooks").is_relative_to(PACKAGE) else PACKAGE.parent


def data_dir() -> Path:
    """The folder that relative paths of roads and traces start from."""
    return Path(os.path.expanduser(os.environ.get("VTLIB_DATA") or home() / "data")).absolute()


def locate_code(path: str) -> Path:
    """The place of a file that a spec names. Nothing in the data folder is run unasked."""
    given = Path(os.path.expanduser(path))
    options = (Path.cwd() / given, notebook_dir() / given, home() / given)
    return next((option for option in options if os.path.exists(option)), options[0])


def locate(path: str) -> Path:
    """An input's place. A relative one is in the data folder, unless it exists only from here."""
    given = Path(os.path.expanduser(path))
    options = (data_dir() / given, Path.cwd() / given, home() / given)
    return next((option for option in options if os.path.exists(option)), options[0])
