"""A state from a checkpoint: with the same bits, or on other physics or a finer grid."""

import dataclasses

import numpy as np

from fluidshard import memory
from fluidshard.domain import Domain, Setup
from fluidshard.fields import Box
from fluidshard.gas import Gas
from fluidshard.initial import initial_state
from fluidshard.io.reader import Checkpoint
from fluidshard.io.settings import identity
from fluidshard.physics.arrays import Array
from fluidshard.physics.equations import Physics
from fluidshard.state import State, at_time, distribute


def verify(domain: Domain, checkpoint: Checkpoint) -> None:
    """Each process reads a share of the file."""
    with domain.together():
        share = checkpoint.sums(domain.backend.process, domain.backend.processes)
    checkpoint.compare(*domain.collect([share]))


def restore(setup: Setup, physics: Physics, checkpoint: Checkpoint) -> State:
    domain, start = setup.domain, (checkpoint.time, checkpoint.step)
    memory.require(setup, memory.at_least(setup))
    verify(domain, checkpoint)
    if any(checkpoint.settings[name] != value for name, value in identity(setup, physics).items()):
        state = initial_state(setup, physics, _Branch(checkpoint, domain, physics), start)
        return dataclasses.replace(state, memory=checkpoint.memory)
    return load(setup, physics, checkpoint)


def load(setup: Setup, physics: Physics, checkpoint: Checkpoint) -> State:
    """The very state that was stored, from a checkpoint that is sound and fits the model."""
    domain, start = setup.domain, (checkpoint.time, checkpoint.step)
    boxes, fields = [domain.layout.box(block) for block in domain.blocks], {}
    kept = checkpoint.repairs, checkpoint.memory
    for number, field in enumerate(physics.fields):
        nothing = np.zeros((0, 0, 0), checkpoint.dtype)
        pieces = [checkpoint.field(number, box) if all(box) else nothing for box in boxes]
        fields[field.name] = distribute(domain, field, pieces)
    return at_time(fields, *start, checkpoint.units, physics, domain, *kept)


class _Branch:
    """Each fine cell takes its coarse cell's density, velocity and pressure.

    Each component of the field is linear along its own axis and constant across it, which leaves
    the divergence as it was.
    """

    def __init__(self, checkpoint: Checkpoint, domain: Domain, physics: Physics) -> None:
        self.checkpoint, self.domain, self.physics = checkpoint, domain, physics
        self.single = checkpoint.dtype == np.float32
        coarse, fine = checkpoint.grid, domain.grid
        self.factors, rest = np.divmod(fine.shape, coarse.shape)
        if (fine.lower, fine.upper) != (coarse.lower, coarse.upper) or rest.any():
            raise ValueError(
                f"the checkpoint is on {coarse}, and can only be refined by whole factors in the "
                f"same box; the model has {fine}"
            )
        if checkpoint.physics.magnetic and not physics.magnetic:
            raise ValueError("the checkpoint has a magnetic field, which fs.Euler would ignore")
        if lost := set(checkpoint.physics.scalars) - set(physics.scalars):
            raise ValueError(
                f"the checkpoint has the scalar {min(lost)}, which the model would lose"
            )

    def sample(self, box: Box) -> tuple[Gas, dict[int, Array]]:
        gas, wrapped, grid = self._refined(box), {}, self.domain.grid
        for axis in grid.axes if self.physics.magnetic else ():
            if self.domain.layout.periodic[axis] and box[axis].stop == grid.shape[axis]:
                first = self._refined((*box[:axis], range(1), *box[axis + 1 :]))
                wrapped[axis] = first.faces[axis].take([0], axis)
        return gas, wrapped

    def _refined(self, box: Box) -> Gas:
        pairs = list(zip(box, self.factors.tolist(), strict=True))
        coarse = [range(r.start // k, (r.stop - 1) // k + 1) for r, k in pairs]
        cells = [np.array(r) // k - r.start // k for r, k in pairs]
        gas = self.checkpoint.gas(coarse)
        rho, p, *v = (q.astype(float)[np.ix_(*cells)] for q in (gas.rho, gas.p, *gas.v))
        p = rho * self.physics.sound_speed**2 if self.physics.isothermal else p
        given = {name: q.astype(float)[np.ix_(*cells)] for name, q in (gas.scalars or {}).items()}
        scalars = {name: given.get(name, 0 * rho) for name in self.physics.scalars} or None
        refined = Gas(rho=rho, p=p, v=tuple(v), scalars=scalars)
        if not self.physics.magnetic:
            return refined
        faces = []
        for axis, (r, k) in enumerate(pairs):
            b = np.zeros(gas.rho.shape) if gas.faces is None else gas.faces[axis].astype(float)
            face = (
                np.arange(r.start, r.stop + (axis in self.domain.grid.axes))
                - k * coarse[axis].start
            )
            lower, upper = (
                b[
                    np.ix_(
                        *cells[:axis],
                        np.minimum(face // k + i, b.shape[axis] - 1),
                        *cells[axis + 1 :],
                    )
                ]
                for i in (0, 1)
            )
            weight = (face % k / k).reshape([-1 if a == axis else 1 for a in range(3)])
            faces.append(lower + weight * (upper - lower))
        return dataclasses.replace(refined, faces=tuple(faces))
