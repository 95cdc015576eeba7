"""Telling the user what a model will run."""

from dataclasses import dataclass
from typing import Any

from fluidshard import memory
from fluidshard.domain import Setup
from fluidshard.grid import AXES
from fluidshard.physics.equations import Physics
from fluidshard.stepper import stepper


@dataclass(frozen=True, repr=False)
class Explanation:
    """Print it, or read its attributes. Messages and memory are those of one device."""

    fused: bool
    reach: int
    split: tuple[int, ...]
    messages_per_step: int
    bytes_per_step: int
    memory_per_device: int
    text: str

    def __repr__(self) -> str:
        return self.text

    def __contains__(self, words: str) -> bool:
        return words in self.text


def explain(setup: Setup, physics: Physics) -> Explanation:
    engine, scheme = stepper(setup), setup.scheme
    grid, layout = setup.domain.grid, setup.domain.layout
    reach = -min(engine.stencils.reach.low)
    messages = [size for halo in engine.halos for size in halo.message_bytes()]
    methods = (scheme.riemann, scheme.reconstruction, scheme.integrator)
    sides = [
        f"{AXES[axis]} " + " | ".join(dict.fromkeys(map(_name, setup.boundaries[axis])))
        for axis in grid.axes
    ]
    blocks = f"{_times(layout.split[: grid.ndim])} blocks of up to {_times(layout.capacity[: grid.ndim])}"
    rows = {
        "equations": f"{type(physics).__name__}, gamma = {physics.gamma:.6g}, {scheme.dtype}",
        "grid": f"{_times(grid.cells)} cells; {', '.join(sides)}",
        "methods": ", ".join(map(_name, methods)),
        "kernel": engine.program.describe()
        + (f", as {engine.obstacle}" if engine.obstacle else ""),
        "reach": f"{reach} cell{'s' * (reach != 1)}",
        "backend": f"{type(setup.domain.backend).__name__}, {blocks if layout.count > 1 else 'one block'}",
        "messages": f"{len(messages)} per step and device, {memory.size(sum(messages))} in all",
        "memory": f"{memory.size(memory.marching(engine))} per device",
    }
    return Explanation(
        fused=not engine.obstacle,
        reach=reach,
        split=layout.split[: grid.ndim],
        messages_per_step=len(messages),
        bytes_per_step=sum(messages),
        memory_per_device=memory.marching(engine),
        text="\n".join(f"{name:<12}{text}" for name, text in rows.items()),
    )


def _name(method: Any) -> str:
    return getattr(method, "__name__", None) or repr(method)


def _times(counts: tuple[int, ...]) -> str:
    return " x ".join(map(str, counts))
