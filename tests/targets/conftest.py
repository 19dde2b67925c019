import pytest

from tests.targets.stand_ins.boards import Boards


@pytest.fixture
def boards(tmp_path, monkeypatch):
    """Puts the stand-in adb first on PATH, with nothing attached yet."""
    return Boards(tmp_path, monkeypatch)


@pytest.fixture
def no_sdk(monkeypatch):
    for name in ("MLIR_PYTHON", "MLIR_ROOT", "SDK_ROOT", "TOOLS", "ARCH_VERSION"):
        monkeypatch.delenv(f"HEXAGON_{name}", raising=False)
