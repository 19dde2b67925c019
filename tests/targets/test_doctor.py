"""What a user without the SDK is told."""

import json

import pytest

from tuner.cli import main

pytestmark = pytest.mark.usefixtures("no_sdk", "boards")


def unmet(capsys, *arguments):
    assert main(["doctor", "--json", *arguments]) == 1
    [target] = json.loads(capsys.readouterr().out)["targets"]
    return {each["name"]: each["detail"] for each in target["requirements"] if not each["met"]}


def test_every_target_is_reported_and_those_that_need_nothing_are_ready(capsys):
    assert main(["doctor", "--json"]) == 0
    ready = {each["name"]: each["ready"] for each in json.loads(capsys.readouterr().out)["targets"]}
    assert ready == {"sim": True, "cpu": True, "hexagon-sim": False, "device": False, "command": False}


def test_everything_missing_is_listed_at_once_with_how_to_get_it(capsys):
    missing = unmet(capsys, "--target", "device")
    assert "--hexagon-python" in missing["Hexagon-MLIR"]
    assert "No module named 'triton" in missing["Hexagon-MLIR"]
    assert "Software Center" in missing["HEXAGON_SDK_ROOT"]
    assert {"HEXAGON_TOOLS", "HEXAGON_MLIR_ROOT", "HEXAGON_ARCH_VERSION", "board"} <= set(missing)


def test_wrong_settings_are_shown_as_they_were_given(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("HEXAGON_ARCH_VERSION", "v75")
    monkeypatch.setenv("HEXAGON_TOOLS", str(tmp_path / "moved"))
    missing = unmet(capsys, "--target", "hexagon-sim", "--hexagon-python", "/no/python")
    assert "no Python at /no/python" in missing["Hexagon-MLIR"]
    assert missing["HEXAGON_ARCH_VERSION"].startswith("'v75': set this to the bare number")
    assert "moved is not" in missing["HEXAGON_TOOLS"]


def test_a_missing_adb_is_named(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "apt install adb" in unmet(capsys, "--target", "device", "--hexagon-python", "/no/python")["adb"]


@pytest.mark.parametrize(
    "arguments", [["--self-test"], ["--target", "sim", "--self-test"], ["--target", "dsp"]]
)
def test_bad_usage_is_refused(capsys, arguments):
    assert main(["doctor", *arguments]) == 2
    assert "device" in capsys.readouterr().err


@pytest.mark.parametrize("target", ["device", "hexagon-sim", "command"])
def test_a_target_that_is_not_set_up_fails_at_once_and_nothing_takes_its_place(capsys, tmp_path, target):
    flags = ["--shape", "N=64", "--workers", "0", "--results", str(tmp_path / "results")]
    assert main(["relu", "--target", target, *flags]) == 2
    output = capsys.readouterr()
    assert f"The {target} target is not set up" in output.err
    assert "simulated" not in output.out
