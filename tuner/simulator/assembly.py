"""Splits one function of LLVM's Hexagon assembly into packets."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from tuner.simulator.errors import CannotSimulate

JUMP = re.compile(r"\bjump(?::n?t)? #*(\S+)")
LOOP_SETUP = re.compile(r"loop([01])\(#*(\S+?),(\S+)\)")
CALL = re.compile(r"\bcallr? #*([^\s@]+)")


@dataclass(frozen=True)
class Packet:
    """Instructions that issue together. Each reads the old value of a register unless it says `.new`."""

    instructions: tuple[str, ...]
    ends_loops: tuple[int, ...]  # hardware loops 0 and 1, inner first
    ordered_memory: bool  # a load sees a store that is written before it in this packet


@dataclass(frozen=True)
class Function:
    packets: tuple[Packet, ...]
    labels: Mapping[str, int]  # positions in `packets`


def parse_function(assembly: str, name: str) -> Function:
    start = re.search(rf'^"?{re.escape(name)}"?:', assembly, re.MULTILINE)
    if start is None:
        raise CannotSimulate(f"the assembly has no function named {name}")
    packets: list[Packet] = []
    labels: dict[str, int] = {}
    instructions: list[str] = []
    for raw in assembly[start.end() :].splitlines():
        line = raw.partition("//")[0].strip()
        if line.startswith(".Lfunc_end"):
            break
        if line.startswith("}"):
            loops = re.search(r":endloop(\d+)", line)
            ends = tuple(map(int, loops[1])) if loops else ()
            packets.append(Packet(tuple(instructions), ends, ":mem_noshuf" in line))
            instructions = []
        elif line.endswith(":"):
            labels[line[:-1]] = len(packets)
        elif line and line[0] not in ".{":
            # A compound instruction is printed as its two halves.
            instructions += (half.strip() for half in line.split(";"))
    return Function(tuple(packets), labels)
