"""Fits timing constants to measured times."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

Predict: TypeAlias = Callable[[Mapping[str, float]], Sequence[float]]

_OUTLIER = 0.1  # errors past about 10% count in proportion and not squared
_PULL = 0.02  # towards the start: it settles constants that the times cannot tell apart, and little else
_REACH = np.log(100)
_STEP = 0.01
_MAX_ROUNDS = 30


def fit_constants(
    start: Mapping[str, float], predict: Predict, measured: Sequence[float]
) -> dict[str, float]:
    """Least relative error. A constant that no prediction depends on, or that is 0, is left out."""
    before = np.log(predict(start))
    names = [
        name
        for name, value in start.items()
        if np.abs(np.log(predict({**start, name: value * 2})) - before).max() > _STEP
    ]

    def scaled(logs: NDArray[np.float64]) -> dict[str, float]:
        return {name: start[name] * float(np.exp(log - 1)) for name, log in zip(names, logs, strict=True)}

    def residuals(logs: NDArray[np.float64]) -> NDArray[np.float64]:
        errors = np.log(predict({**start, **scaled(logs)})) - np.log(measured)
        return np.concatenate([errors, _PULL * (logs - 1)])

    if not names:
        return {}
    # The unknowns start at 1 and not 0 because SciPy sizes its first step and its differences by them.
    solution = least_squares(
        residuals,
        np.ones(len(names)),
        bounds=(1 - _REACH, 1 + _REACH),
        loss="soft_l1",
        f_scale=_OUTLIER,
        diff_step=_STEP / 10,
        ftol=1e-3,
        max_nfev=_MAX_ROUNDS,
    )
    return {name: float(f"{value:.3g}") for name, value in scaled(solution.x).items()}
