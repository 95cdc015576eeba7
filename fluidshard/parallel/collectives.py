"""Reading the messages of a compiled program from its text."""

import json
import math
import re
from collections import defaultdict

_COLLECTIVE = re.compile(
    r" = (.*?) (collective-permute|all-reduce|all-gather|all-to-all|reduce-scatter)(?:-done)?\("
)


def collectives_in(program: str) -> dict[str, list[int]]:
    """The bytes that each collective gives a device, by kind."""
    found = defaultdict(list)
    for shapes, op in _COLLECTIVE.findall(program):
        arrays = re.findall(r"[a-z](\d*)\[([\d,]*)\]", shapes)
        sizes = [int(bits or 8) // 8 * math.prod(json.loads(f"[{dims}]")) for bits, dims in arrays]
        found[op].append(sum(sizes))
    return dict(found)
