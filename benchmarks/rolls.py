"""Why the physics uses rolls: one stencil by slices, by rolls and by `shard_map`.

It is the periodic Laplacian of fourth order, on a sharded array. The table has each
version's collectives, read from its compiled program.
"""

import argparse
import functools
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fluidshard import memory
from fluidshard.cli.common import cell_counts
from fluidshard.parallel.collectives import collectives_in
from fluidshard.parallel.layout import split_for
from fluidshard.studies import text

AXES, REACH, STEPS = ("x", "y", "z"), 2, 20
WEIGHTS = {-2: -1 / 12, -1: 4 / 3, 0: -5 / 2, 1: 4 / 3, 2: -1 / 12}


def diffused(u, neighbour):
    return u + 0.05 * sum(w * neighbour(axis, d) for axis in range(3) for d, w in WEIGHTS.items())


def by_rolls(u, mesh):
    return diffused(u, lambda axis, d: jnp.roll(u, -d, axis))


def by_slices(u, mesh):
    """Ghost cells are kept around the global array, as in a code for one process."""
    inside = (slice(REACH, -REACH),) * 3
    for axis, n in enumerate(u.shape):
        for ghosts, source in ((0, n - 2 * REACH), (n - REACH, REACH)):
            planes = lax.slice_in_dim(u, source, source + REACH, axis=axis)
            u = lax.dynamic_update_slice_in_dim(u, planes, ghosts, axis)

    def neighbour(axis, d):
        cells = slice(REACH + d, u.shape[axis] - REACH + d)
        return u[(*inside[:axis], cells, *inside[axis + 1 :])]

    return u.at[inside].set(diffused(u[inside], neighbour))


def by_shard_map(u, mesh):
    def on_block(block):
        @functools.cache
        def padded(axis):
            count, n = mesh.shape[AXES[axis]], block.shape[axis]
            ends = [lax.slice_in_dim(block, i, i + REACH, axis=axis) for i in (n - REACH, 0)]
            if count > 1:
                rings = ([(i, (i + way) % count) for i in range(count)] for way in (1, -1))
                ends = [lax.ppermute(e, AXES[axis], r) for e, r in zip(ends, rings, strict=True)]
            return jnp.concatenate([ends[0], block, ends[1]], axis)

        def neighbour(axis, d):
            first = REACH + d
            return lax.slice_in_dim(padded(axis), first, first + block.shape[axis], axis=axis)

        return diffused(block, neighbour)

    spec = PartitionSpec(*AXES)
    return jax.shard_map(on_block, mesh=mesh, in_specs=spec, out_specs=spec)(u)


def measure(stencil, values, mesh):
    """The answer, the collectives of a step, and the best seconds per step."""
    sharding, ghosts = NamedSharding(mesh, PartitionSpec(*AXES)), REACH * (stencil is by_slices)
    u = jax.device_put(np.pad(values, ghosts), sharding)

    def loop(u):
        def step(_, u):
            return lax.with_sharding_constraint(stencil(u, mesh), sharding)

        return lax.fori_loop(0, STEPS, step, u)

    program, times = jax.jit(loop, out_shardings=sharding).lower(u).compile(), []
    for _ in range(6):
        start = time.perf_counter()
        result = program(u).block_until_ready()
        times.append((time.perf_counter() - start) / STEPS)
    answer = np.asarray(result)[*(slice(ghosts, ghosts + n) for n in values.shape)]
    return answer, collectives_in(program.as_text()), min(times[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=2, help="a CPU is cut into so many")
    parser.add_argument("--cells", type=cell_counts, default=128, help="as in 128 or 256,64,64")
    given = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", max(1, given.devices))
    cells = (given.cells,) * 3 if isinstance(given.cells, int) else given.cells
    if len(cells) != 3 or not 1 <= given.devices <= jax.device_count():
        parser.error(f"it takes three axes of cells, and 1 to {jax.device_count()} devices")
    split = split_for(cells, [True] * 3, given.devices, None)
    if any(n % k or 2 * REACH % k or n < REACH * k for n, k in zip(cells, split, strict=True)):
        parser.error(f"{split} blocks must divide {cells} cells, both with ghosts and without")
    mesh = Mesh(np.reshape(jax.devices()[: given.devices], split), AXES)
    expected = values = np.random.default_rng(0).random(cells)
    for _ in range(STEPS):
        expected = diffused(expected, lambda axis, d, u=expected: np.roll(u, -d, axis))
    rows = []
    for stencil in (by_slices, by_rolls, by_shard_map):
        answer, collectives, seconds = measure(stencil, values, mesh)
        np.testing.assert_allclose(answer, expected, rtol=1e-12)
        kinds = ", ".join(f"{len(sizes)} {op}" for op, sizes in collectives.items())
        rows.append(
            {
                "by": stencil.__name__.removeprefix("by_"),
                "collectives per step": kinds or "none",
                "bytes per device": memory.size(sum(map(sum, collectives.values()))),
                "step": text.duration(seconds),
            }
        )
    kind = mesh.devices.flat[0].device_kind
    print(f"{text.shape(cells)} cells on {text.shape(split)} devices ({kind}); all match NumPy")
    print(text.table(rows))


if __name__ == "__main__":
    main()
