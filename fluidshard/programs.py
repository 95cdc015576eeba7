"""Choosing what runs a model's stencils: fused kernels where it can be, and otherwise XLA."""

import functools
import warnings
from typing import Any

import jax

from fluidshard.domain import Setup
from fluidshard.parallel.layout import Layout
from fluidshard.scheme import Stencils
from fluidshard.stencil.cpu.program import CpuProgram
from fluidshard.stencil.gpu import check
from fluidshard.stencil.gpu.program import GpuProgram
from fluidshard.stencil.program import Program
from fluidshard.stencil.xla import XlaProgram


def choose(
    setup: Setup, stencils: Stencils, layout: Layout, device: Any, threads: int, slack: bool
) -> tuple[Program, str | None]:
    """The program, and why it is not fused if it is not."""
    obstacle = _obstacle(setup, stencils, layout, device)
    if fault := not obstacle and check.is_nvidia(device) and _fault(setup, stencils, device):
        obstacle = fault
    if obstacle and setup.kernel == "fused":
        raise ValueError(f'kernel="fused" cannot be used: {obstacle}; use kernel="auto"')
    if fault and setup.domain.backend.process == 0:
        _say_once(fault)
    if obstacle:
        return _xla(stencils, layout, device), obstacle
    if check.is_nvidia(device):
        return GpuProgram(stencils.all, layout.capacity, stencils.reach, slack), None
    return CpuProgram(stencils.all, layout.capacity, stencils.reach, threads, slack=slack), None


def _obstacle(setup: Setup, stencils: Stencils, layout: Layout, device: Any) -> str | None:
    if error := stencils.not_local:
        if not all(layout.periodic) or layout.capacity != layout.cells:
            raise ValueError(
                f"{error}. Such a method runs only on a periodic grid, on one device or on "
                "fs.AutoShard() with cells that divide evenly"
            )
        return f"`{error.primitive}` may read any cell"
    if setup.kernel == "xla":
        return 'kernel="xla" was asked for'
    if not setup.domain.backend.fusable:
        return f"{type(setup.domain.backend).__name__} leaves the rolls to XLA"
    if stencils.opaque:
        return f"only XLA can run {', '.join(stencils.opaque)}"
    if device.platform != "cpu" and not check.is_nvidia(device):
        return f"there is no fused kernel for a {device.device_kind}"
    return None


def _fault(setup: Setup, stencils: Stencils, device: Any) -> str | None:
    """The last stage stands for all: it has every method in it, and a reduction."""
    if device.client.runtime_type == "compile_only_runtime":
        return None
    scheme = setup.scheme
    typical = tuple(4.0 if field.name == "energy" else 1.0 for field in scheme.fields)
    count = sum(leaf.size for leaf in jax.tree.leaves(stencils.scalars))
    return check.fault(stencils.stages[-1], typical, count, scheme.axes, device)


@functools.cache
def _say_once(fault: str) -> None:
    warnings.warn(f"{fault}; using XLA, which is several times slower", stacklevel=2)


def _xla(stencils: Stencils, layout: Layout, device: Any) -> XlaProgram:
    size, reach = [], stencils.reach
    for axis, n in enumerate(layout.capacity):
        # Along a whole periodic axis the rolls are right as they are.
        whole = layout.periodic[axis] and n == layout.cells[axis]
        halo = 0 if whole else reach.high[axis] - reach.low[axis]
        if layout.full[axis] and layout.cells[axis] + halo > n:
            raise ValueError(
                f"this backend has no room for halos of {halo} cells; use fs.ShardMap()"
            )
        size.append(n if layout.full[axis] else n + halo)
    return XlaProgram(stencils.all, size, reach, device.platform)
