"""Telling the user what a model will run."""

import re
from dataclasses import dataclass
from typing import Any

from fluidshard import compilation, memory
from fluidshard.domain import Setup
from fluidshard.grid import AXES
from fluidshard.parallel import MPI
from fluidshard.parallel.collectives import collectives_in
from fluidshard.physics.equations import Physics
from fluidshard.stepper import Stepper, stepper


@dataclass(frozen=True, repr=False)
class Explanation:
    """Print it, or read its attributes. Messages and memory are those of one device."""

    fused: bool
    reach: int | None
    split: tuple[int, ...]
    collectives: dict[str, list[int]]  # the bytes of each in a step, by kind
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
    grid, layout, backend = setup.domain.grid, setup.domain.layout, setup.domain.backend
    reach = None if engine.stencils.not_local else -min(engine.stencils.reach.low)
    collectives = _collectives(engine)
    messages = [size for halo in engine.step.halos for size in halo.message_bytes()]
    messages = messages or [n for op in collectives if op != "all-reduce" for n in collectives[op]]
    sides = [
        f"{AXES[axis]} " + " | ".join(dict.fromkeys(map(name_of, setup.boundaries[axis])))
        for axis in grid.axes
    ]
    split, capacity = layout.split[: grid.ndim], layout.capacity[: grid.ndim]
    blocks = (
        f"{_times(split)} blocks of up to {_times(capacity)}" if layout.count > 1 else "one block"
    )
    closure = (
        f"sound speed = {physics.sound_speed:.6g}"
        if physics.isothermal
        else f"gamma = {physics.gamma:.6g}"
    )
    rows = {
        "equations": ", ".join([type(physics).__name__, closure, *physics.scalars, scheme.dtype]),
        "grid": f"{_times(grid.cells)} cells; {', '.join(sides)}",
        "methods": ", ".join(
            map(name_of, (scheme.riemann, scheme.reconstruction, scheme.integrator))
        ),
        "sources": ", ".join(_source(engine, name) for name in engine.stencils.sources),
        "transforms": _transforms(engine),
        "kernel": ", as ".join(filter(None, [engine.program.describe(), engine.obstacle])),
        "reach": "the whole grid" if reach is None else f"{reach} cell{'s' * (reach != 1)}",
        "backend": f"{type(backend).__name__}, {blocks}",
        "messages": f"{len(messages)} per step and device, {memory.size(sum(messages))} in all",
        "collectives": ", ".join(f"{len(sizes)} {op}" for op, sizes in collectives.items()),
        "memory": f"{memory.size(memory.marching(engine))} per device",
    }
    unwanted = ["all-gather", *["all-to-all"] * (not engine.stencils.transforms)]
    if gathers := [op for op in unwanted if op in collectives]:
        cause = ", ".join(f"`{name}`" for name in engine.stencils.opaque) or "an operation"
        rows["warning"] = (
            f"{cause} in your methods causes an {gathers[0]}, which sends far more than halos; "
            "reach neighbours only by jnp.roll with a fixed distance"
        )
    return Explanation(
        fused=not engine.obstacle,
        reach=reach,
        split=split,
        collectives=collectives,
        messages_per_step=len(messages),
        bytes_per_step=sum(messages),
        memory_per_device=memory.marching(engine),
        text="\n".join(f"{name:<14}{text}" for name, text in rows.items() if text),
    )


def _source(engine: Stepper, name: str) -> str:
    if name not in engine.stencils.rates:
        return name
    return f"{name} (by XLA, for its {', '.join(engine.stencils.rates[name][1].opaque)})"


def _transforms(engine: Stepper) -> str:
    fourier, calls = engine.step.forcing.fourier, engine.stencils.transforms
    traffic = [fourier.traffic(isolated, engine.setup.scheme.dtype) for isolated in calls]
    transposes, sent = (sum(each[i] for each in traffic) for i in range(2))
    text = f"{len(calls)} per stage, with {transposes} transposes of {memory.size(sent)} in all"
    return text if calls else ""


def _collectives(engine: Stepper) -> dict[str, list[int]]:
    """The bytes that each collective of one step gives a device, read from the compiled loop."""
    if engine.setup.domain.layout.count == 1:
        return {}
    if isinstance(engine.backend, MPI):
        sizes = [size for halo in engine.step.halos for size in halo.message_bytes()]
        return {"MPI_Isend": sizes, "MPI_Iallreduce": [16]}
    found = collectives_in(compilation.on_this_process(engine).advance.as_text())
    steps = 2 if engine.program.in_place else 1  # in one turn of the loop
    return {op: sorted(sizes)[::steps] for op, sizes in found.items()}


def name_of(method: Any) -> str:
    return re.sub(r" at 0x\w+", "", getattr(method, "__name__", None) or repr(method))


def _times(counts: tuple[int, ...]) -> str:
    return " x ".join(map(str, counts))
