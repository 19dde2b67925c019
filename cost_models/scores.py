"""What the models learn instead of times."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from cost_models.encoding import Vector


def normal_scores(times_us: Sequence[float | None]) -> Vector:
    """Ranks, spread as a normal distribution would be. Lower is faster, and failures share the last place.

    Times span orders of magnitude, nearly all of it among the bad configs. Ranks give the few percent
    between the leaders as much room, need no scale, and let a failure teach without a made-up time.
    """
    times = np.array([np.inf if time_us is None else time_us for time_us in times_us])
    ordered = np.sort(times)
    ranks = (np.searchsorted(ordered, times, "left") + np.searchsorted(ordered, times, "right")) / 2
    scores = ndtri(ranks / len(times))
    return np.asarray((scores - scores.mean()) / (scores.std() + 1e-9)) if len(times) else times
