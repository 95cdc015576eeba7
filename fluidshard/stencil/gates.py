"""Work that a vector can skip, because a `where` takes it in none of its lanes."""

from collections import defaultdict
from typing import NamedTuple

from fluidshard.stencil.arithmetic import weight
from fluidshard.stencil.graph import Ref, Stencil
from fluidshard.stencil.passes import Pass

_WORTH_A_BRANCH = 80  # additions


class Gate(NamedTuple):
    """Selects on one condition, and the work that is needed only where it holds."""

    condition: Ref
    selects: list[int]
    work: set[int]


def find_gates(stencil: Stencil, passes: list[Pass]) -> dict[Pass, list[Gate]]:
    nodes, readers = stencil.nodes, defaultdict(list)
    for n, node in enumerate(nodes):
        for place, ref in enumerate(node.operands):
            readers[ref.node].append((n, place))
    taken = {*stencil.outputs, *stencil.maxima, *stencil.sums}
    found: dict[Pass, list[Gate]] = {sweep: [] for sweep in passes}
    for sweep in passes:
        backwards, selects = sorted(sweep.body, reverse=True), defaultdict(list)
        for n in (n for n in backwards if nodes[n].op == "select_n"):
            selects[nodes[n].operands[0]].append(n)
        for condition, group in selects.items() if len(backwards) > 8 else ():
            work: set[int] = set()
            for n in (n for n in backwards if n < group[0] and n not in taken and n not in group):
                if all(m in work or (m in group and place == 2) for m, place in readers[n]):
                    work.add(n)
            if sum(weight(nodes[n].op) for n in work) < _WORTH_A_BRANCH:
                continue
            # All that a gate reads must be there before any of its selects is.
            inputs = {ref.node for n in (*work, *group) for ref in nodes[n].operands} - work
            for n in backwards:
                inputs.update([ref.node for ref in nodes[n].operands if n in inputs])
            others = {n for gate in found[sweep] for n in (*gate.work, *gate.selects)}
            if inputs.isdisjoint(group) and others.isdisjoint(group) and others.isdisjoint(inputs):
                found[sweep].append(Gate(condition, group, work))
                taken |= work | set(group)
    return found
