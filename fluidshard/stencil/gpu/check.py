"""Trying the kernels on a card before they are trusted with a run."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from fluidshard.stencil.gpu import launch
from fluidshard.stencil.gpu.program import GpuProgram
from fluidshard.stencil.graph import Stencil
from fluidshard.stencil.passes import Box, hull, reach
from fluidshard.stencil.program import Copy, Program
from fluidshard.stencil.xla import XlaProgram

_CELLS = (9, 10, 19)


def is_nvidia(device: Any) -> bool:
    return "NVIDIA" in getattr(device, "device_vendor", "")


@functools.lru_cache(maxsize=64)
def fault(
    stencil: Stencil, typical: tuple[float, ...], scalars: int, axes: tuple[int, ...], device: Any
) -> str | None:
    """What is wrong with a stencil's kernels on a device, judged by XLA on a small block.

    Its fields are given values near `typical`.
    """
    if float(getattr(device, "compute_capability", launch.OLDEST)) < launch.OLDEST:
        return f"the {device.device_kind} is older than a V100"
    cells = [n if axis in axes else 1 for axis, n in enumerate(_CELLS)]
    halo = hull([Box(), *reach(stencil).values()])
    random = np.random.default_rng(0)
    fields = [(t * random.uniform(0.9, 1.1, cells)).astype(stencil.dtype) for t in typical]
    numbers = np.array([0.01, *[1.5] * (scalars - 1)])

    def results(program: Program) -> list[np.ndarray]:
        run = functools.partial(_periodic, program, stencil, halo)
        with jax.ensure_compile_time_eval():
            inputs = jax.device_put((fields, numbers), device)
        return [
            np.asarray(a) for a in jax.tree.leaves(jax.jit(run).lower(*inputs).compile()(*inputs))
        ]

    size = (cells + np.subtract(halo.high, halo.low)).tolist()
    wanted = results(XlaProgram([stencil], size, halo, device.platform))
    try:
        got = results(GpuProgram([stencil], cells, halo))
    except RuntimeError as error:
        return f"the GPU kernel could not be run ({str(error).splitlines()[0][:200]})"
    tolerance = 1000 * np.finfo(stencil.dtype).eps
    for a, b in zip(got, wanted, strict=True):
        known = np.isfinite(b)
        if not (abs(a[known] - b[known]) <= tolerance * abs(b[known]).max(initial=1)).all():
            return "the GPU kernel disagrees with XLA on a test block"
    return None


def _periodic(
    program: Program, stencil: Stencil, halo: Box, fields: Sequence[jax.Array], scalars: jax.Array
) -> Any:
    """Apply a stencil to periodic fields, by way of every kind of kernel that a run uses."""
    cells, frame = fields[0].shape, program.frame
    copies = tuple(
        Copy(field, axis, ghost, ghost % n, (), 0)
        for axis, n in enumerate(cells)
        for field in range(len(fields))
        for ghost in (*range(halo.low[axis], 0), *range(n, n + halo.high[axis]))
    )
    block = program.copy(program.pack(fields), copies, jax.numpy.ones(1, np.int32))
    axis = int(np.argmax(cells))
    starts = jax.numpy.array([frame.index(axis, 1), frame.index(axis, 4)], np.int32)
    block = program.paste(block, axis, starts, program.cut(block, axis, starts, (2, 2))[::-1])
    profiles: list[Any] = [1 + 0.01 * program.positions(axis) for axis in stencil.profiles]
    extent = jax.numpy.array(cells, np.int32)
    made = program.apply(
        stencil, [block] * stencil.blocks, profiles, scalars, extent, [program.spare(block)]
    )
    return [program.unpack(made.blocks[0], i, cells) for i in range(len(fields))], made[1:]
