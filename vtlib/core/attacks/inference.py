# TEMPORARY: import these from vtlib.core.beliefs, and then delete this file.
from vtlib.core.beliefs import Beliefs, beliefs_of, joined, least_distance, middle_km  # noqa: F401
