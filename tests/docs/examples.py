"""Runs a page's examples from top to bottom, in one folder.

    sh       Each line runs in bash and must succeed, or end with a comment such as `# exits 2`.
    python   Runs as a script.
    sketch   Must pass `sketch-tune check`.

A block with title="NAME" is saved under that name. It is then not run, though a sketch is still checked.
"""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from tests.docs.pages import blocks
from tuner.cli.app import COMMANDS

RUN = ("sh", "python", "sketch")
SHOWN = ("console", "text", "toml", "json", "yaml", "c", "csv", "mlir", "llvm", "asm", "markdown", "mermaid")
_TIMEOUT_S = 600


@dataclass(frozen=True)
class Step:
    line: int
    command: str
    status: int = 0


def run_examples(page, folder):
    """Returns what went wrong with the first example that fails, or None."""
    programs = [sysconfig.get_path("scripts"), str(Path(sys.executable).parent), os.environ["PATH"]]
    environment = {**os.environ, "PATH": os.pathsep.join(programs), "OMP_NUM_THREADS": "1"}
    for block in blocks(page):
        if block.language not in RUN + SHOWN:  # or `bash` would quietly go untested
            return f"{page}:{block.line}: mark this block as one of {', '.join(RUN + SHOWN)}"
        for step in _steps(block, folder):
            if objection := _objection(step.command):
                return f"{page}:{step.line}: {objection}"
            done = subprocess.run(
                ["bash", "-o", "pipefail", "-c", step.command],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=_TIMEOUT_S,
            )
            if done.returncode != step.status or "Traceback (most recent" in done.stderr:
                ending = f"exit status {done.returncode}, expected {step.status}"
                output = done.stdout[-2000:] + done.stderr[-2000:]
                return f"{page}:{step.line}: {step.command}\n{ending}\n{output}"
    return None


def _objection(command):
    if re.search(r"\b(pip install|git clone|pytest|ray start)\b", command):
        return "this would reach outside the page's folder; show it in a console block"
    words = re.findall(r"\bsketch-tune +([^\s-]\S*)", command)
    searches = any(word in ("tune", "refresh") or word not in COMMANDS for word in words)
    if searches and not re.search(r"--workers[ =]0|--dry-run|--help", command):
        return "add --workers 0, as starting Ray would slow the tests"
    return None


def _steps(block, folder):
    name = block.file or f"example_{block.line}.{'py' if block.language == 'python' else 'sketch'}"
    path = folder / name
    if block.file or block.language in ("python", "sketch"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(block.text, encoding="utf-8")
    if block.language == "sketch":
        yield Step(block.line, shlex.join(["sketch-tune", "check", name]))
    elif block.language == "python" and not block.file:
        yield Step(block.line, shlex.join(["python", name]))
    elif block.language == "sh" and not block.file:
        for found in re.finditer(r"^(?:.*\\\n)*.+", block.text, re.MULTILINE):
            status = re.search(r"# exits (\d+)\b", found[0])
            line = block.line + block.text.count("\n", 0, found.start())
            yield Step(line, found[0], int(status[1]) if status else 0)
