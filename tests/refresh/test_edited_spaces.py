"""Edits that change which configs may be tried, and no config's time."""

import pytest

from tests.refresh.conftest import SKETCH

TASK = "shapes = [{N = 65536}]\ntrials = 4\n"
BY_HAND = "scale.sketch", "--shape", "N=65536", "--workers", "0"


def hint(nightly, values):
    text = SKETCH.replace("  for i", f"  # @hint: tile in {values}\n  for i")
    (nightly.folder / "scale.sketch").write_text(text)


@pytest.mark.parametrize(
    "first", [("refresh", "nightly.toml", "--workers", "0"), ("tune", *BY_HAND, "--trials", "4")]
)
def test_an_edited_table_is_noticed_after_another_command_stored_the_text(nightly, first):
    nightly.manifest(TASK)
    nightly.command(*first)
    (nightly.folder / "scale.sketch").write_text(SKETCH + "available_tiling:\n  tile=20000\n")
    nightly.command("measure", *BY_HAND)
    (task,) = nightly.refresh()
    assert (task["stale"], task["measurements"] > 0) == (["sketch"], True)
    assert nightly.refresh()[0]["stale"] == []


def test_an_edited_table_is_noticed_in_results_that_were_merged(nightly):
    nightly.manifest(TASK)
    nightly.refresh("--results", "lab")
    (nightly.folder / "scale.sketch").write_text(SKETCH + "available_tiling:\n  tile=20000\n")
    nightly.command("measure", *BY_HAND)
    nightly.command("store", "merge", "lab")
    assert nightly.refresh("--dry-run")[0]["stale"] == ["sketch"]


def test_a_winner_outside_the_new_range_gives_way(nightly):
    nightly.manifest(TASK)
    assert nightly.refresh()[0]["best"]["config"]["tile"] > 256
    hint(nightly, [128, 256])
    (task,) = nightly.refresh()
    assert task["outcome"] == "regressed" and "outside the sketch's range" in task["reason"]
    assert nightly.exported()[0]["config"]["tile"] <= 256


def test_a_wider_range_is_searched_though_the_trials_were_spent(nightly):
    nightly.manifest(TASK)
    hint(nightly, [128, 256])
    nightly.refresh()
    hint(nightly, [128, 256, 4096, 8192, 16384])
    assert nightly.refresh()[0]["outcome"] == "improved"
    assert [(task["stale"], task["measurements"]) for task in nightly.refresh()] == [([], 0)]


def test_the_old_winner_returns_when_a_knob_is_freed_again(nightly):
    nightly.manifest(TASK)
    (free,) = nightly.refresh()
    nightly.manifest(TASK + "set = {tile = 64}\n")
    nightly.refresh()
    nightly.manifest(TASK)
    assert nightly.refresh()[0]["best"] == free["best"]


def test_a_search_with_no_trials_left_says_so(nightly):
    nightly.manifest(TASK + "range = {tile = [128, 256]}\n")
    nightly.refresh()
    nightly.manifest(TASK + "range = {tile = [128, 256, 8192]}\n")
    assert "raise trials" in nightly.refresh()[0]["reason"]
