"""Turns other tasks' results into opinions about this task's configs."""

from collections.abc import Sequence

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from cost_models.encoding import Encoding, Inputs
from cost_models.history import History
from cost_models.scores import normal_scores

MOST_HISTORIES = 4
FEWEST_RESULTS = 3
MOST_RESULTS = 20_000
TREES = 8


def nearest(histories: Sequence[History]) -> list[History]:
    def is_useful(history: History) -> bool:
        return len(history.results) >= FEWEST_RESULTS and any(each.time_us for each in history.results)

    return sorted(filter(is_useful, histories), key=lambda history: history.distance)[:MOST_HISTORIES]


class Adviser:
    """One history's score for any config: its own where it has one, and else a guess from those nearby."""

    def __init__(self, history: History, encoding: Encoding) -> None:
        self.name = history.name
        scores = normal_scores([result.time_us for result in history.results])
        # Of a very long history: the best half of what fits, and an even sample of the rest.
        order = np.argsort(scores, kind="stable")
        best, rest = order[: MOST_RESULTS // 2], order[MOST_RESULTS // 2 :]
        kept = np.concatenate([best, rest[:: 1 + 2 * len(rest) // MOST_RESULTS]])
        configs = [history.results[at].config for at in kept]
        self.favourites = configs[:64]  # best first
        self._forest = ExtraTreesRegressor(TREES, random_state=0).fit(encoding.configs(configs), scores[kept])

    def scores(self, inputs: Inputs) -> Inputs:
        # The forest's own `predict` spends longer on checks and on its thread pool than on a small pool.
        opinions = [tree.predict(inputs, check_input=False) for tree in self._forest.estimators_]
        return np.asarray(np.mean(opinions, axis=0), dtype=np.float32)
