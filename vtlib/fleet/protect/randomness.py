"""The randomness and rounding that a protected file and a live stream share."""

import secrets
import warnings
from typing import Any

import numpy as np
from randomgen import ChaCha

from vtlib.core.cache import digest
from vtlib.errors import AuditWarning, whole

PSEUDONYM_BYTES = 12
STEPS_PER_DEGREE = 100_000  # Five decimals, or 1.1 m. Lower bits can betray the true position.


def generator(seed: int | None = None, *context: object) -> np.random.Generator:
    """ChaCha20 under 256 bits from the operating system, or under a seed, with a warning.

    The `context`, of arrays and JSON values, is mixed into a seed. Otherwise two releases under
    one seed would share their draws, and a recipient of both could take the noise off.
    """
    if seed is None:
        return np.random.Generator(ChaCha(key=secrets.randbits(256), rounds=20))
    mixed = int(digest(whole("seed", seed, 0), *context), 16)
    warnings.warn(
        "A seed undoes the protection: whoever knows or guesses it can draw the same noise and "
        "take it off. Use seed (--seed) for tests only, and leave it out for a real release.",
        AuditWarning,
        stacklevel=3,
    )
    return np.random.Generator(ChaCha(np.random.SeedSequence(mixed), rounds=20))


def new_pseudonyms(rng: np.random.Generator, count: int) -> list[str]:
    """96 random bits each. The letter keeps a spreadsheet from taking them for a number."""
    digits = rng.bytes(PSEUDONYM_BYTES * count).hex(" ", PSEUDONYM_BYTES) if count else ""
    return ["p" + own for own in digits.split()]


def rounded(lat: Any, lon: Any) -> tuple[Any, Any]:
    """On the grid of five decimals, with one spelling for each point: no -0, and no 180."""
    half = 180 * STEPS_PER_DEGREE
    north, east = (lat * STEPS_PER_DEGREE + 0.5) // 1, (lon * STEPS_PER_DEGREE + 0.5) // 1
    return north / STEPS_PER_DEGREE, ((east + half) % (2 * half) - half) / STEPS_PER_DEGREE
