"""Finding where the gas is unphysical, and saying so."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fluidshard.gas import Gas
from fluidshard.grid import AXES, Grid
from fluidshard.host import HostState
from fluidshard.physics.repair import Repairs
from fluidshard.state import State

# The open range of each kind of variable.
_POSITIVE, _ANY, _FRACTION = (0.0, np.inf), (-np.inf, np.inf), (-1e-6, 1 + 1e-6)


class UnphysicalError(RuntimeError):
    """A run cannot go on. `state` is where it had come to, for a look at the damage."""

    state: State | None = None


class Fault(NamedTuple):
    """A bad value. Faults sort by how much they tell: a negative value before a NaN."""

    not_finite: bool
    rank: int
    cell: tuple[int, ...]
    variable: str
    value: float

    def describe(self, grid: Grid) -> str:
        cell = self.cell[: grid.ndim]
        where = ", ".join(
            f"{AXES[a]} = {grid.position(a, i + 0.5):.6g}" for a, i in enumerate(cell)
        )
        return f"{self.variable} is {self.value:.6g} in cell {list(cell)} ({where})"


def faults(gas: Gas, box: Sequence[range]) -> Iterator[Fault]:
    """The first cell of a block with each kind of bad value."""
    field = gas.B if gas.faces is None else gas.faces
    variables = [("density rho", gas.rho, _POSITIVE)]
    variables += [(f"velocity v{a}", v, _ANY) for a, v in zip(AXES, gas.v, strict=True)]
    if field is not None:
        variables += [(f"magnetic field B{a}", b, _ANY) for a, b in zip(AXES, field, strict=True)]
    variables += [("pressure p", gas.p, _POSITIVE)]
    variables += [(f"the scalar {name}", q, _FRACTION) for name, q in (gas.scalars or {}).items()]
    for rank, (name, values, (low, high)) in enumerate(variables):
        if low < np.min(values) and np.max(values) < high:
            continue
        finite = np.isfinite(values)
        for not_finite, bad in enumerate([((values <= low) | (values >= high)) & finite, ~finite]):
            if bad.any():
                index = np.unravel_index(bad.argmax(), bad.shape)
                cell = tuple(r.start + int(i) for r, i in zip(box, index, strict=True))
                yield Fault(bool(not_finite), rank, cell, name, float(values[index]))


def _first_fault(state: HostState) -> Fault | None:
    with np.errstate(all="ignore"):
        found = [fault for box in state.slabs() for fault in faults(state.gas(box), box)]
    return min(state.domain.collect(found), default=None)


def diagnose(state: State, between: State | None, dt: float) -> UnphysicalError:
    """Why a march stopped at `state`. `between` is the stage before it, if there was one."""
    when = f"at step {int(state.step)}, time {float(state.time):.9g}"
    fault = _first_fault(state.host())
    if fault and fault.not_finite and between and (cause := _first_fault(between.host())):
        fault, when = cause, f"part-way through the step that ends {when}"
    if fault:
        message = f"the gas is unphysical {when}: {fault.describe(state.grid)}"
        if int(state.step):
            message += (
                ". First-order fluxes and shorter steps did not help, so look at any source, "
                "boundary function or method of your own"
            )
            message += ", or use float64" * (state.dtype == np.float32)
    else:
        message = (
            f"the time step has collapsed to {dt:.3g} {when}, too short ever to reach the end: "
            f"{_fastest(state.host()).describe(state.grid)}"
        )
    error = UnphysicalError(message)
    error.state = state
    return error


def _fastest(state: HostState) -> Fault:
    found = []
    for box in state.slabs():
        gas = state.gas(box)
        stiffness = float(state.physics.index) * gas.p.astype(float)
        stiffness += 0 if gas.B is None else (gas.B.astype(float) ** 2).sum(0)
        speed = abs(gas.v).max(0) + np.sqrt(stiffness / gas.rho)
        index = np.unravel_index(speed.argmax(), speed.shape)
        cell = tuple(r.start + int(i) for r, i in zip(box, index, strict=True))
        found.append(Fault(False, 0, cell, "the signal speed", float(speed[index])))
    return max(state.domain.collect(found), key=lambda fault: fault.value)


def summary(repairs: Repairs, since: Repairs) -> str:
    """What has been done to keep the gas physical, for a log; nothing if nothing has."""
    done = in_words(Repairs(*(float(a) - float(b) for a, b in zip(repairs, since, strict=True))))
    return done and f"to keep the gas physical: {done}"


def in_words(done: Repairs) -> str:
    parts = [
        f"first-order fluxes in {done.first_order_cells:.0f} cell updates",
        f"{done.shortened_steps:.0f} shortened step{'s' if done.shortened_steps != 1 else ''}",
        f"floors in {done.floored_cells:.0f} cell updates, which added mass {done.floor_mass:.3g} "
        f"and energy {done.floor_energy:.3g}",
        f"pressure from entropy in {done.entropy_cells:.0f} cell updates, which added energy "
        f"{done.entropy_energy:.3g}",
    ]
    reset = done.entropy_cells or done.entropy_energy
    counts = done.first_order_cells, done.shortened_steps, done.floored_cells, reset
    return "; ".join(part for part, count in zip(parts, counts, strict=True) if count)
