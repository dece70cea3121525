"""What the benchmarks share: the real cities, as the studies split them, and a stopwatch."""

import time
from collections.abc import Callable
from typing import TypeVar

from vtlib.core.traces.trips import Trips
from vtlib.run.params import read_params
from vtlib.run.runner import study_file
from vtlib.run.scene import load_scene
from vtlib.run.study_params import StudyParams

Result = TypeVar("Result")


def city_params(city: str) -> StudyParams:
    """The study's parameters, on the whole network."""
    return StudyParams.checked(read_params(study_file(city)) | {"region_radius_km": None})


def real_split(city: str) -> tuple[Trips, Trips]:
    """History and targets of `sf` or `rome`, from `VTLIB_DATA`."""
    scene = load_scene(city_params(city))
    return scene.history, scene.targets


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    """The result, and the processor seconds that it took on all threads together."""
    start_s = time.process_time()
    return work(), time.process_time() - start_s
