"""What `export` refuses to overwrite, and how its filters narrow a bundle."""

from pathlib import Path

import pytest

import tuner
from tests.deploy.stock import stock, task_for

RELU = task_for("relu", {"N": 4096})


@pytest.mark.parametrize("name", ["mine.sketch", "nightly.toml", "check.py", "lab/store.sqlite", "copy.db"])
def test_an_input_of_another_command_is_not_overwritten(command, name):
    stock(RELU, {})
    stock(RELU, {}, folder="lab")
    content = Path("lab/store.sqlite").read_bytes() if name.endswith(("sqlite", "db")) else b"mine"
    Path(name).write_bytes(content)
    command("export", "-o", name, status=2)
    command("export", "-o", "b.json", "--header", name, status=2)
    assert Path(name).read_bytes() == content


@pytest.mark.parametrize(
    "flags",
    [
        ("--header", "file/t.h"),
        ("--header", "results"),
        ("--mlir", "file"),
        ("--schema", "results/store.sqlite-wal"),
    ],
)
def test_a_bad_path_for_one_output_leaves_the_others_as_they_were(command, flags):
    stock(RELU, {})
    Path("file").touch()
    command("export", "-o", "b.json", *flags, status=2)
    assert not Path("b.json").exists()


def test_a_filter_that_matches_nothing_is_blamed(command):
    stock(RELU, {})
    command("export", "-o", "b.json", "--arch", "v73", status=1)
    assert "No task in results matches" in command.err


def test_a_budget_that_was_given_up_can_be_left_out(command):
    stock(RELU, {"tile_size": 4096}, target="device")
    stock(task_for("relu", {"N": 4096}, budget_bytes=1 << 20), {"tile_size": 256})
    command("export", "-o", "b.json", "--vtcm", "1MiB")
    pick = tuner.lookup("b.json", "relu", shape={"N": 4096})
    assert (pick.vtcm_budget_bytes, pick.config) == (1 << 20, {"tile_size": 256})
    command("export", "-o", "b.json", "--vtcm", "1KiB", status=1)
    assert "within 1 KiB" in command.err
