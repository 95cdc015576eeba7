"""Finding where the gas is unphysical, and saying so."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fluidshard.gas import Gas
from fluidshard.grid import AXES, Grid
from fluidshard.host import HostState
from fluidshard.state import State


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
    variables = [("density rho", gas.rho, True)]
    variables += [(f"velocity v{a}", v, False) for a, v in zip(AXES, gas.v, strict=True)]
    if field is not None:
        variables += [(f"magnetic field B{a}", b, False) for a, b in zip(AXES, field, strict=True)]
    for rank, (name, values, positive) in enumerate([*variables, ("pressure p", gas.p, True)]):
        low, high = np.min(values), np.max(values)
        if (0 if positive else -np.inf) < low and high < np.inf:
            continue
        for not_finite, bad in enumerate([(values <= 0) & positive, ~np.isfinite(values)]):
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
            message += ". A smaller cfl, fs.hll or fs.PLM(fs.minmod) may get through"
            message += ", as may float64" * (state.dtype == np.float32)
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
        stiffness = float(state.physics.gamma) * gas.p.astype(float)
        stiffness += 0 if gas.B is None else (gas.B.astype(float) ** 2).sum(0)
        speed = abs(gas.v).max(0) + np.sqrt(stiffness / gas.rho)
        index = np.unravel_index(speed.argmax(), speed.shape)
        cell = tuple(r.start + int(i) for r, i in zip(box, index, strict=True))
        found.append(Fault(False, 0, cell, "the signal speed", float(speed[index])))
    return max(state.domain.collect(found), key=lambda fault: fault.value)
