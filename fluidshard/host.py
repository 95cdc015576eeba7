"""A process's part of a state as NumPy arrays, for measuring it and writing it out."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fluidshard.domain import Domain
from fluidshard.fields import (
    Box,
    Units,
    at_centres,
    cut,
    gas_of,
    overlap,
    relative,
    scaled_divergence,
    slabs,
)
from fluidshard.gas import Gas
from fluidshard.physics.arrays import dot
from fluidshard.physics.equations import Physics
from fluidshard.physics.repair import Repairs


@dataclass(frozen=True)
class HostState:
    """Methods that give a number for the whole grid must be called by every process."""

    domain: Domain
    physics: Physics
    units: Units
    time: float
    step: int
    blocks: dict[tuple[range, ...], list[np.ndarray]]  # stored fields, by the cells of their block
    repairs: Repairs
    memory: Any  # of the sources

    @property
    def boxes(self) -> list[Box]:
        return list(self.blocks)

    def slabs(self) -> Iterator[Box]:
        for box in self.blocks:
            yield from slabs(box)

    def fields(self, box: Box) -> list[np.ndarray]:
        """The stored fields in some cells of one block."""
        block = next(block for block in self.blocks if all(overlap(box, block)))
        pairs = zip(self.physics.fields, self.blocks[block], strict=True)
        return [
            cut(array, relative(box, block), self.domain.extra(field)) for field, array in pairs
        ]

    def gas(self, box: Box) -> Gas:
        return gas_of(self.fields(box), self.physics, self.units, self.domain.grid.axes)

    def integrals(self, sums: Callable[[Box], Sequence[Any]]) -> list[float]:
        """Volume integrals, from a function that sums their densities over a slab."""
        mine = [math.fsum(column) for column in zip(*map(sums, self.slabs()), strict=True)]
        volume = math.prod(self.domain.grid.spacing)
        rows = self.domain.collect([mine] if self.blocks else [])
        return [math.fsum(column) * volume for column in zip(*rows, strict=True)]

    def totals(self) -> dict[str, float]:
        fields = [field for field in self.physics.fields if not field.on_faces]
        sums = self.integrals(
            lambda box: [a.sum(dtype=float) for a in self.fields(box)[: len(fields)]]
        )
        return {
            "mass" if field.name == "rho" else field.name: total * float(self.units.of(field))
            for field, total in zip(fields, sums, strict=True)
        }

    def energies(self) -> dict[str, float]:
        """The kinetic and magnetic parts of the energy."""
        axes = self.domain.grid.axes

        def doubled(box: Box) -> list[Any]:
            u = at_centres(self.fields(box), self.physics, axes)
            kinetic = (dot(u.momentum, u.momentum) / u.rho).sum(dtype=float)
            return [kinetic, 0 if u.B is None else dot(u.B, u.B).sum(dtype=float)]

        names = ["kinetic_energy", "magnetic_energy"][: 1 + self.physics.magnetic]
        unit = float(math.prod(self.units)) ** 2
        return {
            name: unit * total / 2
            for name, total in zip(names, self.integrals(doubled), strict=False)
        }

    def div_B(self) -> float:
        peaks = [(0.0, 0.0)]
        for box in self.slabs() if self.physics.magnetic else ():
            faces = self.fields(box)[-3:]
            divergence = abs(scaled_divergence(faces, self.domain.grid)).max()
            peaks.append((divergence, max(abs(b).max() for b in faces)))
        divergence, strength = np.max(self.domain.collect([np.max(peaks, 0)]), 0)
        return float(divergence / strength) if strength else 0.0
