"""A stencil that carries a cotangent backwards, from another's results to what that one read.

Each roll is reversed, so the cotangent spreads into the halo. The other stencil's values are right
only in the cells where it needs them, so whatever comes from elsewhere is masked. Its passes are
undone one by one, last first. Each works its values out again, which costs less than to keep them
in cache for so long, and stores only the cotangents that leave it.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fluidshard.stencil.arithmetic import DOUBLE
from fluidshard.stencil.calculus.slopes import Calculus, Term, entries, varying
from fluidshard.stencil.gates import find_gates
from fluidshard.stencil.graph import EVERY_AXIS, HERE, WITH_HALO, Node, Ref, Stencil, Stored
from fluidshard.stencil.passes import Box, Pass, hull, make_pass, needs, split_into_passes

_LONG = 400  # operations in a pass


class Adjoint(NamedTuple):
    """The stencil takes the other's blocks, and then the cotangent of its first output block.

    After the other's profiles come the numbers of the cells along each bounded axis. After its
    scalars come the first cell of its window and the one past the last, for each of the three
    axes, and then the cotangents of its sums if it has no output.
    """

    stencil: Stencil
    blocks: tuple[int, ...]  # for each output block, the input whose cotangent it is
    scalars: tuple[int, ...]  # for each sum, the scalar whose cotangent it is a part of


class _Region(NamedTuple):
    """Where a cotangent is valid."""

    box: Box
    gate: Ref | None = None


_Share = tuple[_Region | None, Term]


def adjoint(
    stencil: Stencil,
    scalars: Collection[int],
    count: int,
    sizes: Sequence[int],
    bounded: Sequence[int],
    halo: Box,
    adds: bool,
) -> Adjoint:
    """For `count` scalars, of which some vary, and blocks of so many fields with this halo.

    Along the axes that are not `bounded`, rolls wrap and every cell is valid. If it `adds`, the
    stencil takes one more block, which it adds to the cotangent of the first.
    """
    kept = [i for i, (block, _) in enumerate(stencil.targets) if block == 0]
    outputs, sums = tuple(stencil.outputs[i] for i in kept), () if kept else stencil.sums
    stencil = replace(stencil, outputs=outputs, extras=stencil.extras[: len(kept)], sums=sums)
    stencil = replace(stencil, maxima=()).within(Calculus(stencil).graph)
    return _Reversal(stencil, scalars, count, bounded, halo).finished(sizes, adds)


def _untangled(stencil: Stencil, passes: list[Pass], boxes: list[Box]) -> list[Pass]:
    """Long passes that hold several pieces of work, cut into what those share and each of them.

    Undoing a pass keeps most of its values alive at once, so a long one spills them all.
    """
    read, result = {ref.node for sweep in passes for ref in sweep.reads}, []
    for sweep in passes:
        cones: dict[int, set[int]] = {}
        for n in sweep.body if len(sweep.body) > _LONG else ():
            cones[n] = {n}.union(*(cones.get(m, ()) for m, _ in stencil.nodes[n].operands))
        pieces: list[set[int]] = []
        for cone in sorted((cones[n] for n in cones if n in read), key=len, reverse=True):
            if near := [piece for piece in pieces if 2 * len(piece & cone) > len(cone)]:
                near[0] |= cone
            else:
                pieces.append(set(cone))
        counts = Counter(n for piece in pieces for n in piece)
        shared = {n for n, count in counts.items() if count > 1}
        bodies = [shared, *(piece - shared for piece in pieces), set(sweep.body) - set(counts)]
        result += [make_pass(stencil, body, boxes) for body in bodies if body]
    return result


class _Reversal(Calculus):
    def __init__(
        self,
        stencil: Stencil,
        scalars: Collection[int],
        count: int,
        bounded: Sequence[int],
        halo: Box,
    ) -> None:
        super().__init__(stencil)
        self.stencil, self.scalars, self.count, self.bounded = stencil, scalars, count, bounded
        self.moves, self.boxes, self.halo = varying(stencil, scalars), needs(stencil), halo
        passes = _untangled(stencil, split_into_passes(stencil), self.boxes)
        gates = [gate for some in find_gates(stencil, passes).values() for gate in some]
        self.gated = {n: gate.condition for gate in gates for n in gate.work}
        self.selects = {n for gate in gates for n in gate.selects}
        self.arrived: dict[int, list[Term]] = defaultdict(list)  # from other passes
        self.sums: list[tuple[int, int]] = []  # each scalar, and a node to add up for it
        self.inside, self.plain = functools.cache(self._inside), list[bool]()
        for i, (n, extra) in enumerate(zip(stencil.outputs, stencil.extras, strict=True)):
            self._seed(n, self._field(stencil.blocks, i), Box(high=extra))
        for i, n in enumerate(stencil.sums):
            self._seed(n, self._scalar(6 + i), Box())
        for number, sweep in reversed(list(enumerate(passes))):
            if any(n in self.arrived for n in sweep.body):
                self._undo(number, sweep)

    def finished(self, sizes: Sequence[int], adds: bool) -> Adjoint:
        stencil, last = self.stencil, self.stencil.blocks + bool(self.stencil.outputs)
        terms = {self.nodes[n].payload: some for n, some in self.arrived.items()}
        for i in range(sizes[0] * adds):
            terms.setdefault((0, i), []).append(Term(self._field(last, i)))
        fields = {place: self.signed(self.total(some)) for place, some in terms.items()}
        blocks = tuple(sorted({block for block, _ in fields}))
        targets = [(k, i) for k, block in enumerate(blocks) for i in range(sizes[block])]
        zero = self.graph.constant(0, stencil.dtype)
        derived = replace(
            stencil,
            outputs=tuple(self.graph.result(fields.get((blocks[k], i), zero)) for k, i in targets),
            targets=tuple(targets),
            extras=(HERE,) * len(targets),
            sums=tuple(n for _, n in self.sums),
            blocks=last + adds,
            profiles=(*stencil.profiles, *self.bounded),
            ghosts=WITH_HALO,
            tables=(),
        )
        return Adjoint(derived.within(self.graph), blocks, tuple(i for i, _ in self.sums))

    def _seed(self, n: int, given: Ref, box: Box) -> None:
        if self.moves[n]:
            self.arrived[n].append(self._masked(Term(given), _Region(box)))

    def _undo(self, number: int, sweep: Pass) -> None:
        """Take the cotangents of a pass's values to those of what it read."""
        members, inner = set(sweep.body), defaultdict[Ref, list[_Share]](list)
        # If no cotangent here waits for the first evaluation, that can be the only one.
        waits = not all(self._plain(t.ref) for n in members for t in self.arrived.get(n, ()))

        @functools.cache
        def value(ref: Ref) -> Ref:
            node = self.nodes[ref.node]
            if not (waits and node.from_field):
                return ref
            if ref.node not in members:
                return self.graph.apply("copy", node.dtype, ref, payload=number)
            return self.graph.apply(
                node.op, node.dtype, *map(value, node.operands), payload=node.payload
            )

        for n in sweep.body:
            value(Ref(n))
        for n in reversed(sweep.body):
            region = _Region(self.boxes[n], self.gated.get(n))
            terms = self.arrived.pop(n, []) + self._gathered(inner.pop(Ref(n), []), region)
            if terms:
                x, y = [value(ref) for ref in self.nodes[n].operands], value(Ref(n))
                for ref, pair in self._handed_on(Ref(n), x, y, self.total(terms), region):
                    inner[ref].append(pair)

        # What depends on no field has no cotangent of its own, but leads to the scalars.
        while pending := [ref for ref in inner if not self.nodes[ref.node].from_field]:
            ref = max(pending)
            x = [self.shifted(operand, ref.at) for operand in self.nodes[ref.node].operands]
            term = self.total(self._gathered(inner.pop(ref)))
            for operand, pair in self._handed_on(ref, x, ref, term, None):
                inner[operand].append(pair)
        self.sums = [(i, self._stored(n, None, sweep.box)) for i, n in self.sums]
        for (n, at), pairs in inner.items():
            term = self.total(self._gathered(pairs))
            group = None if self._plain(term.ref) else number
            box = hull(region.box for region, _ in pairs if region)
            node = self._stored(self.graph.result(term.ref), group, box)
            self.arrived[n].append(
                term._replace(ref=self.shifted(Ref(node), [-step for step in at]))
            )

    def _handed_on(
        self, ref: Ref, x: Sequence[Ref], y: Ref, term: Term, region: _Region | None
    ) -> list[tuple[Ref, _Share]]:
        """The share of each operand in a node's cotangent."""
        node, shares = self.nodes[ref.node], list[tuple[Ref, _Share]]()
        if node.op in ("scalar", "lookup"):
            term = self._masked(term, region)
            for k, i in enumerate(entries(node)):
                picked = self.only(self._picks(x[0], k, len(node.payload)), term) if x else term
                if i in self.scalars:
                    self.sums.append((i, self.graph.result(self.signed(picked))))
            return []
        for i, operand in enumerate(node.operands):
            if not self.moves[operand.node]:
                continue
            where, share = region, term
            if region and ref.node in self.selects and i == 2:
                # The gate's condition is applied where the cotangent leaves its work.
                where = region._replace(gate=node.operands[0])
            else:
                share = self.through(node.op, x, y, i, term)
            if self.stencil.ghosts:  # of which the outermost hold anything, and are never read
                share = self.only(self.test("ne", term.ref, self.number(0, term.ref)), share)
            share = self.converted(share, self.nodes[operand.node].dtype)
            shares.append((self.shifted(operand, ref.at), (where, share)))
        return shares

    def _gathered(self, pairs: Sequence[_Share], own: _Region | None = None) -> list[Term]:
        """The terms from each region added up, and masked unless that is the receiver's own."""
        regions = dict.fromkeys(region for region, _ in pairs)
        sums = {r: self.total(term for region, term in pairs if region == r) for r in regions}
        return [term if r == own else self._masked(term, r) for r, term in sums.items()]

    def _masked(self, term: Term, region: _Region | None) -> Term:
        if region is None:
            return term
        inside = self.inside(region.box)
        return self.only(self.test("and", inside, region.gate) if region.gate else inside, term)

    def _inside(self, box: Box) -> Ref:
        tests = []
        for k, axis in enumerate(self.bounded):
            profile = Node("profile", DOUBLE, (), len(self.stencil.profiles) + k, frozenset([axis]))
            cell = self.graph.insert(profile)
            low, high = (
                self.apply("add", self._scalar(3 * end + axis), self.number(corner[axis], cell))
                for end, corner in enumerate(box)
            )
            tests.append(self.test("and", self.test("ge", cell, low), self.test("lt", cell, high)))
        every = self.graph.constant(True, np.dtype(bool))
        return functools.reduce(functools.partial(self.test, "and"), tests) if tests else every

    def _field(self, *place: int) -> Ref:
        return self.graph.insert(Node("field", self.stencil.dtype, (), place, EVERY_AXIS, True))

    def _scalar(self, i: int) -> Ref:
        return self.graph.insert(Node("scalar", DOUBLE, (), self.count + i))

    def _picks(self, index: Ref, entry: int, length: int) -> Ref:
        """Whether a lookup, which clips its index, takes this entry."""
        op = "le" if entry == 0 else "ge" if entry == length - 1 else "eq"
        return self.test(op, index, self.number(entry, index))

    def _stored(self, n: int, group: int | None, box: Box) -> int:
        if isinstance(self.nodes[n].payload, Stored):
            return n
        # The window of a side's ghosts reaches to the end of the halo.
        support = box if self.stencil.ghosts else np.subtract(box, self.halo).tolist()
        mark = Stored(group, Box(*map(tuple, support)))
        return self.graph.apply("copy", self.nodes[n].dtype, Ref(n), payload=mark).node

    def _plain(self, ref: Ref) -> bool:
        """Whether a value is made of the given cotangents alone, and of none of the fields."""
        for node in self.nodes[len(self.plain) : ref.node + 1]:
            primal = node.op == "field" and node.payload[0] < self.stencil.blocks
            self.plain.append(not primal and all(self.plain[n] for n, _ in node.operands))
        return self.plain[ref.node]
