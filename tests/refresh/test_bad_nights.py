"""A night that goes wrong costs neither the deployed config nor the nights that follow."""

import pytest

from tuner.refresh.evidence import TIMINGS
from tuner.search.finals import Finals

DEAD = ("crash",) * 3


def test_the_winner_outlives_a_night_on_which_everything_crashes(nightly):
    nightly.on_board()
    nightly.times(300, 100, 200)
    nightly.refresh()
    bundle, curve = nightly.exported(), nightly.command("tradeoff")

    nightly.times(*DEAD)
    assert nightly.refresh(status=1)[0]["outcome"] == "failed"
    assert (nightly.exported(), nightly.command("tradeoff")) == (bundle, curve)

    nightly.times(300, 100, 200)
    (task,) = nightly.refresh()
    assert (task["outcome"], task["stale"]) == ("kept", [])
    assert nightly.calls() == ["512"] * TIMINGS


def test_a_first_night_on_which_everything_crashes_is_tried_again(nightly):
    nightly.on_board()
    nightly.times(*DEAD)
    nightly.refresh(status=1)
    nightly.times(300, 100, 200)
    (task,) = nightly.refresh()
    assert (task["outcome"], task["best"]["config"]["tile"]) == ("new", 512)


def test_a_board_that_dies_in_the_finals_fails_the_task(nightly, monkeypatch):
    def dying(*arguments):
        nightly.times(*DEAD)
        return finals(*arguments)

    nightly.on_board()
    nightly.times(300, 100, 200)
    nightly.refresh()
    finals = Finals.run
    monkeypatch.setattr(Finals, "run", dying)
    assert nightly.refresh("--max-age", "0", status=1)[0]["outcome"] == "failed"
    assert nightly.exported()[0]["config"]["tile"] == 512


def test_a_mistake_in_the_reference_is_undone_with_it(nightly):
    def night(factor, status=0):
        (nightly.folder / "check.py").write_text(f"def scale(X):\n    return X * {factor}\n")
        return nightly.refresh(status=status)[0]

    nightly.manifest('shapes = [{N = 4096}]\ntrials = 3\nreference = "check.py:scale"\n')
    first = night(2)
    night("3.00", status=1)
    nightly.command("export", "-o", "bundle.json", status=1)
    assert night(2)["best"] == first["best"]
    assert nightly.exported()[0]["config"] == first["best"]["config"]


@pytest.mark.parametrize(("factor", "stale"), [(2, []), (3, ["search"])])
def test_a_check_by_hand_against_another_reference_does_not_lose_the_winner(nightly, factor, stale):
    nightly.manifest("shapes = [{N = 65536}]\ntrials = 1\n")
    nightly.refresh()
    winner = nightly.refresh("--trials", "6")[0]["best"]["config"]
    (nightly.folder / "check.py").write_text(f"def scale(X):\n    return X * {factor}\n")
    knobs = ",".join(f"{name}={value}" for name, value in winner.items())
    flags = "--shape", "N=65536", "--set", knobs, "--reference", "check.py:scale"
    nightly.command("measure", "scale.sketch", *flags, status=len(stale))
    assert (nightly.exported()[0]["config"] == winner) == (not stale)
    assert nightly.refresh("--trials", "6")[0]["stale"] == stale
    (entry,) = nightly.exported()
    assert (entry["config"], entry["provenance"]["reference"]) == (winner, None)


def test_standard_error_names_each_task_that_regressed_or_failed(nightly):
    nightly.on_board()
    nightly.times(300, 100, 200)
    nightly.refresh()
    nightly.times(300, 150, 200)
    nightly.refresh()
    assert "warning: scale N=4096 (v75, command, 8 MiB) regressed: the old winner takes" in nightly.errors
    nightly.times(*DEAD)
    nightly.refresh(status=1)
    assert "failed: scale N=4096 (v75, command, 8 MiB)" in nightly.errors


@pytest.mark.parametrize("summary", ["check.py", "board.sh/summary.md"])
def test_a_summary_that_cannot_be_written_is_refused_before_the_work(nightly, summary):
    (nightly.folder / "check.py").write_text("mine")
    nightly.manifest("shapes = [{N = 64}]\ntrials = 1\n")
    nightly.command("refresh", "nightly.toml", "--workers", "0", "--summary", summary, status=2)
    assert not (nightly.folder / "results").exists()


def test_a_task_that_keeps_failing_does_not_take_the_time_budget_every_night(nightly):
    nightly.on_board('[[task]]\nsketch = "scale.sketch"\nshapes = [{N = 64}]\ntrials = 1\n')
    nightly.times(*DEAD)
    first = nightly.refresh("--time-budget", "0.001", status=1)
    second = nightly.refresh("--time-budget", "0.001")
    assert [task["outcome"] for task in first + second] == ["failed", "deferred", "deferred", "new"]


def test_a_version_that_never_won_is_not_taken_for_another_budget(nightly):
    nightly.on_board()
    nightly.times(*DEAD)
    nightly.refresh(status=1)
    (task,) = nightly.refresh("--dry-run", "--measure-command", "sh ./board.sh")
    assert task["reason"].startswith("no earlier run left a winner")
