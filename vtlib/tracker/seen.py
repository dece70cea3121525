# TEMPORARY: import TrainingPairs from vtlib.core.attacks.pairs, and then delete this file.
from vtlib.core.attacks.pairs import TrainingPairs as Pairs  # noqa: F401
