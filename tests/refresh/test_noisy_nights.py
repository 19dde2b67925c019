"""The real command, with a stand-in board behind the `command` target."""

import random

import pytest

from tuner.refresh import renewal
from tuner.refresh.evidence import SMALLEST_GAIN, SMALLEST_REGRESSION, TIMINGS, is_slower


def summary(tasks):
    (task,) = tasks
    return task["outcome"], task["best"]["config"]["tile"]


def test_a_winner_is_timed_again_and_replaced_only_by_a_clear_gain(nightly):
    nightly.on_board()
    nightly.times(300, 100, 200)
    assert summary(nightly.refresh()) == ("new", 512)

    nightly.times(300, 100, 200)
    assert summary(nightly.refresh()) == ("kept", 512)
    assert nightly.calls() == ["512"] * TIMINGS

    nightly.times(300, 100, 99.5)  # faster, but far inside the noise
    (aged,) = nightly.refresh("--max-age", "0")
    assert (aged["stale"], summary([aged])) == (["age"], ("kept", 512))
    assert {"256", "1024"} <= set(nightly.calls())
    assert nightly.exported()[0]["config"]["tile"] == 512

    nightly.times(300, 100, 80)
    assert summary(nightly.refresh("--max-age", "0")) == ("improved", 1024)
    assert nightly.exported()[0]["config"]["tile"] == 1024


def test_a_slow_decline_is_flagged_once_it_adds_up_even_across_an_interrupt(nightly, monkeypatch):
    def night(time_us, status=0):
        nightly.times(300, time_us, 200)
        return nightly.refresh(status=status)[0]["outcome"]

    def interrupted(*arguments):
        raise KeyboardInterrupt

    nightly.on_board()
    assert [night(100), night(104)] == ["new", "kept"]
    with monkeypatch.context() as patch:
        patch.setattr(renewal, "tune_task", interrupted)
        assert night(108, status=130) == "deferred"
    assert [night(108), night(108)] == ["regressed", "kept"]


@pytest.mark.parametrize(("fate", "remark"), [(500, "longer than it did"), ("crash", "now fails (crashed")])
def test_a_winner_that_goes_bad_is_flagged_and_replaced(nightly, fate, remark):
    nightly.on_board()
    nightly.times(300, 100, 200)
    nightly.refresh()
    nightly.times(300, fate, 200)
    (task,) = nightly.refresh()
    assert summary([task]) == ("regressed", 1024)
    assert remark in task["reason"]
    assert nightly.exported()[0]["config"]["tile"] == 1024


def test_noise_is_seldom_taken_for_a_change_and_a_real_one_is_found():
    draw = random.Random(0)

    def series(true_us):
        """5% of noise, and one timing in twenty is an outlier."""
        return [true_us * draw.lognormvariate(0, 0.05) * draw.choice([1] * 19 + [2]) for _ in range(TIMINGS)]

    def rate(true_us, margin):
        return sum(is_slower(series(true_us), series(100), margin) for _ in range(300)) / 300

    assert rate(100, SMALLEST_GAIN) <= 0.02
    assert rate(100, SMALLEST_REGRESSION) <= 0.01
    assert rate(115, SMALLEST_REGRESSION) >= 0.9
