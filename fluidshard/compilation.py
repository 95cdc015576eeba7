"""Compiling a stepper ahead of time: once per kind of hardware in a job, and through the cache."""

import functools
from typing import Any

import jax
import numpy as np

from fluidshard import cache
from fluidshard.fields import Units
from fluidshard.physics.repair import Repairs
from fluidshard.stencil.cpu.machine import fingerprint
from fluidshard.step import Clock, Numbers
from fluidshard.stepper import Phases, Stepper


def on_all_processes(stepper: Stepper, care: bool = False) -> Phases:
    """The first process of each kind compiles while the rest wait; then they load its work.

    Kernels are sent to them. XLA's programs go by way of the cache on disk. Steps with care are
    compiled only for a run that needs one.
    """
    backend, kind, _ = stepper.backend, _kind(stepper.device, stepper.threads), stepper.place
    everyone = backend.share((kind, _ready(stepper, care), stepper.obstacle))
    if len({obstacle for *_, obstacle in everyone}) > 1:
        raise RuntimeError(
            f"only some processes can fuse the step, since {next(o for *_, o in everyone if o)}; "
            'use kernel="xla", or leave those out'
        )
    if not all(ready for _, ready, _ in everyone):
        known = set(cache.objects)
        if backend.process == [other for other, *_ in everyone].index(kind):
            on_this_process(stepper, care)
        for objects in backend.share({k: v for k, v in cache.objects.items() if k not in known}):
            cache.objects.update(objects)
        if backend.process == 0:
            cache.prune_once()
    return on_this_process(stepper, care)


def on_this_process(stepper: Stepper, care: bool = False) -> Phases:
    if not _ready(stepper, care):
        domain = stepper.setup.domain
        with jax.ensure_compile_time_eval():
            pieces = [np.zeros((1, 1, 1))] * len(domain.blocks)
            sample = domain.backend.assemble(domain.layout, pieces)
        with cache.for_xla(_kind(stepper.device, 0)):
            stepper.compiled = compiled(stepper, stepper.place, len(sample), sample.sharding, care)
    assert stepper.compiled
    return stepper.compiled


def _ready(stepper: Stepper, care: bool) -> bool:
    return stepper.compiled is not None and (not care or stepper.compiled.mend is not None)


@functools.cache
def _kind(device: Any, threads: int) -> str:
    """Equal for processes that can run each other's code."""
    return fingerprint(repr((device.device_kind, threads, jax.__version__)))


def compiled(stepper: Stepper, place: Any, pieces: int, sharding: Any, care: bool) -> Phases:
    """The phases for arrays of so many pieces. It needs shapes alone, and so no real device."""
    domain, scheme, phases = stepper.setup.domain, stepper.setup.scheme, stepper.phases
    real, whole, flag = np.float64(0), np.int64(0), np.False_
    physics = jax.tree.unflatten(scheme.physics, [real] * scheme.physics.num_leaves)
    moment = stepper.stencils.scalars.moment
    parameters, memory = (moment.parameters, moment.memory) if moment else ([], {})
    common = (
        Numbers(physics, real, Units(real, real), parameters, real, whole, real),
        Clock(real, whole, real, real, flag, whole, flag, np.array(Repairs()), memory),
    )

    def loop(phase: Any, work: Any) -> Any:
        return jax.jit(phase.__wrapped__, donate_argnums=2).lower(common, place, work).compile()

    if not (made := stepper.compiled):
        fields = [
            jax.ShapeDtypeStruct((pieces * n, *rest), scheme.dtype, sharding=sharding)
            for n, *rest in map(domain.stored_shape, scheme.fields)
        ]
        begin = phases.begin.lower(common, place, fields).compile()
        work = begin.out_info[1]
        finish = phases.finish.lower(place, work.current).compile()
        made = Phases(begin, loop(phases.advance, work), None, finish)
    return made._replace(mend=loop(phases.mend, made.begin.out_info[1])) if care else made
