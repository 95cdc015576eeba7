"""What derivatives and batches of `evolve` cost, in forward runs and in states held.

It takes about five minutes, and fails if a target is missed. Run nothing else meanwhile.
"""

import dataclasses
import os
import time

import jax
import numpy as np
from common import Report, build

import fluidshard as fs

STEPS = 100
CASES = [("euler", (256, 256)), ("mhd", (256, 256)), ("mhd", (64, 64, 64))]


def seconds(*calls):
    """The better of two for each, taken in turns, after one call to compile."""
    times = np.zeros((3, len(calls)))
    for turn, i in np.ndindex(times.shape):
        start = time.perf_counter()
        jax.block_until_ready(calls[i]())
        times[turn, i] = time.perf_counter() - start
    return times[1:].min(0), times[0]


def derivatives(report, physics, cells):
    model, state = build(physics, cells)
    fields = state.fields

    def loss(fields):
        end = fs.evolve(model, dataclasses.replace(state, fields=fields), steps=STEPS)
        return (end.rho**2).mean()

    (forward, reverse, tangent), first = seconds(
        lambda: loss(fields),
        lambda: jax.value_and_grad(loss)(fields),
        lambda: jax.jvp(loss, (fields,), (fields,)),
    )
    print(f"{physics}, {' x '.join(map(str, cells))}, {STEPS} steps")
    report.row("  value_and_grad", reverse / forward, "forward runs", most=10)
    report.row("  jvp", tangent / forward, "forward runs")
    report.row("  compiling the gradient", first[1] - reverse, "s")
    start = time.perf_counter()
    held = jax.jit(jax.value_and_grad(loss)).lower(fields).compile().memory_analysis()
    report.row("  compiling it under jit", time.perf_counter() - start, "s")
    total = held.temp_size_in_bytes + held.argument_size_in_bytes + held.output_size_in_bytes
    report.row("  memory under jit", total / held.argument_size_in_bytes, "states", most=30)


def batch(report, cells):
    model = fs.Model(fs.Grid(cells), fs.Euler())

    def blast(strength):
        return model.state(lambda at: fs.Gas(rho=1, p=1 + strength * (at.x + at.y < 0.4)))

    def final(state):
        return fs.evolve(model, state, until=0.1).rho

    states = [blast(strength) for strength in np.linspace(1, 9, 64)]
    stacked = jax.tree.map(lambda *each: jax.numpy.stack(each), *states)
    calls = (lambda: jax.vmap(final)(stacked)), (lambda: list(map(final, states)))
    (together, apart), _ = seconds(*calls)
    label = f"64 problems of {' x '.join(map(str, cells))} cells"
    report.row(f"{label}, vmap over a loop", together / apart, "of the time", most=1)
    report.row("  largest difference", np.abs(calls[0]() - np.array(calls[1]())).max(), "", most=0)


if __name__ == "__main__":
    report = Report()
    print(f"on {len(os.sched_getaffinity(0))} cores")
    for case in CASES:
        derivatives(report, *case)
    for cells in [(128,), (32, 32)]:
        batch(report, cells)
    report.finish()
