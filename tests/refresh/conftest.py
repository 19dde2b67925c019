"""A folder with a small sketch, and a stand-in board whose speed the test sets."""

import json

import pytest

from tuner.cli import main

SKETCH = """sketch scale {
  symbols: N;
  tensors: X[N]: f32; Y[N]: f32;
  constexpr: tile = 256;
  for i in range(0, N, tile):
    x = load(X[i:i+tile])
    y = x * 2.0
    store(y -> Y[i:i+tile])
}
"""

# Prints the time that `times` gives the config's tile, with 2% of seeded noise, and logs the call.
BOARD = r"""
tile=$(sed -n 's/.*"tile": \([0-9]*\).*/\1/p' "$1/config.json")
echo "$tile" >> calls
awk -v tile="$tile" -v call="$(wc -l < calls)" \
  '$1 == tile { if ($2 == "crash") exit 3; print $2 * (0.98 + (call * 37 % 41) / 1000) }' times
"""
THREE_TILES = "range = {tile = [256, 512, 1024]}\nset = {unroll = 1, double_buffer = false}\n"


class Nightly:
    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys
        (folder / "scale.sketch").write_text(SKETCH)
        (folder / "board.sh").write_text(BOARD)

    def manifest(self, *tables):
        start = '[[task]]\nsketch = "scale.sketch"\n'
        text = "".join(table if table.startswith("[") else start + table for table in tables)
        (self.folder / "nightly.toml").write_text(text)

    def on_board(self, extra=""):
        board = 'target = "command"\nmeasure_command = "sh board.sh"\n'
        self.manifest("shapes = [{N = 4096}]\n" + THREE_TILES + board + extra)

    def times(self, small, medium, large):
        (self.folder / "times").write_text(f"256 {small}\n512 {medium}\n1024 {large}\n")
        (self.folder / "calls").write_text("")

    def calls(self):
        return (self.folder / "calls").read_text().split()

    def command(self, *words, status=0):
        found = main([*words, "--json"])
        out, self.errors = self._capsys.readouterr()
        assert found == status, self.errors + out
        return json.loads(out)

    def refresh(self, *flags, status=0):
        return self.command("refresh", "nightly.toml", "--workers", "0", *flags, status=status)["tasks"]

    def exported(self):
        self.command("export", "-o", "bundle.json")
        return json.loads((self.folder / "bundle.json").read_text())["sketches"]["scale"]["entries"]


@pytest.fixture
def nightly(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return Nightly(tmp_path, capsys)
