"""Compiling a stepper ahead of time: once per kind of hardware in a job, and through the cache."""

import functools
from typing import Any

import jax
import numpy as np

from fluidshard import cache
from fluidshard.stencil.cpu.machine import fingerprint
from fluidshard.stepper import Clock, Numbers, Phases, Stepper


def on_all_processes(stepper: Stepper) -> Phases:
    """The first process of each kind compiles while the rest wait; then they load its work.

    Kernels are sent to them. XLA's programs go by way of the cache on disk.
    """
    backend, kind = stepper.backend, _kind(stepper.device, stepper.threads)
    everyone = backend.share((kind, stepper.compiled is not None, stepper.obstacle))
    if len({obstacle for *_, obstacle in everyone}) > 1:
        raise RuntimeError(
            f"only some processes can fuse the step, since {next(o for *_, o in everyone if o)}; "
            'use kernel="xla", or leave those out'
        )
    if not all(ready for _, ready, _ in everyone):
        known = set(cache.objects)
        if backend.process == [other for other, *_ in everyone].index(kind):
            on_this_process(stepper)
        for objects in backend.share({k: v for k, v in cache.objects.items() if k not in known}):
            cache.objects.update(objects)
        if backend.process == 0:
            cache.prune_once()
    return on_this_process(stepper)


def on_this_process(stepper: Stepper) -> Phases:
    if stepper.compiled is None:
        domain = stepper.setup.domain
        with jax.ensure_compile_time_eval():
            pieces = [np.zeros((1, 1, 1))] * len(domain.blocks)
            sample = domain.backend.assemble(domain.layout, pieces)
        with cache.for_xla(_kind(stepper.device, 0)):
            stepper.compiled = compiled(stepper, stepper.place, len(sample), sample.sharding)
    return stepper.compiled


@functools.cache
def _kind(device: Any, threads: int) -> str:
    """Equal for processes that can run each other's code."""
    return fingerprint(repr((device.device_kind, threads, jax.__version__)))


def compiled(stepper: Stepper, place: Any, pieces: int, sharding: Any) -> Phases:
    """The phases for arrays of so many pieces. It needs shapes alone, and so no real device."""
    domain, scheme, phases = stepper.setup.domain, stepper.setup.scheme, stepper.phases
    real, whole = np.float64(0), np.int64(0)
    physics = jax.tree.unflatten(scheme.physics, [real] * scheme.physics.num_leaves)
    numbers = Numbers(physics, real, real, real, whole, real)
    fields = [
        jax.ShapeDtypeStruct((pieces * n, *rest), scheme.dtype, sharding=sharding)
        for n, *rest in map(domain.stored_shape, scheme.fields)
    ]
    begin = phases.begin.lower(numbers, place, fields).compile()
    work = begin.out_info[1]
    donating = jax.jit(phases.advance.__wrapped__, donate_argnums=2)
    advance = donating.lower((numbers, Clock(real, whole, real, real)), place, work)
    return Phases(begin, advance.compile(), phases.finish.lower(place, work.current).compile())
