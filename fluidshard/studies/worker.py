"""One run of a study: `python -m fluidshard.studies.worker DIRECTORY POINT LAUNCH_TIME`."""

import json
import os
import shutil
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import jax

from fluidshard import parallel
from fluidshard.driver.signature import signature
from fluidshard.host import HostState
from fluidshard.io import settings
from fluidshard.io.checksum import MODULUS, checksum
from fluidshard.io.format import write_text
from fluidshard.parallel import Backend, binding, launcher, resources
from fluidshard.parallel.mesh import MeshBackend
from fluidshard.studies import hardware
from fluidshard.studies.plan import Plan, Point
from fluidshard.studies.recipe import Recipe
from fluidshard.studies.timing import Trial

_REPEATS = 5


def main(directory: str, name: str, launched: str) -> None:
    plan = Plan.load(Path(directory))
    point = next(point for point in plan.points if point.name == name)
    sys.path += plan.path
    cache = plan.file(point, "cache")
    if plan.cold:
        os.environ["FLUIDSHARD_CACHE"] = str(cache)
        jax.config.update("jax_compilation_cache_dir", None)
    backend = _backend(point, plan.threads)
    recipe = Recipe.load(plan.recipe)  # only now, as a JAX array in it would start JAX
    start_up = max(backend.share(time.time() - float(launched)))
    record = _measure(recipe, point, backend, plan)
    record["seconds"] = {"start-up": start_up} | record["seconds"]
    if backend.process == 0:
        write_text(plan.file(point, "json"), json.dumps(record))
        shutil.rmtree(cache, ignore_errors=True)


def _backend(point: Point, threads: int) -> Backend:
    """On CPUs a worker gets `threads` cores and no more, or one worker would use them all."""
    each, launch = point.workers // point.processes, launcher.detect()
    if launch.size != point.processes:
        raise ValueError(
            f"{point.processes} processes were wanted, but the launcher started {launch.size}, or "
            "is neither mpiexec nor srun; name another launcher"
        )
    os.environ.pop("OMP_NUM_THREADS", None)
    jax.config.update("jax_num_cpu_devices", each)
    if resources.affinity() and not binding.usable_gpus():
        os.sched_setaffinity(0, resources.affinity()[: launch.local_size * each * threads])
    backend = parallel.named(point.backend)
    os.environ["OMP_NUM_THREADS"] = str(each * threads)
    if not isinstance(backend, MeshBackend):
        return backend
    if point.processes == 1:
        return type(backend)(point.workers)
    firsts = {device.process_index: device for device in reversed(backend.all)}
    return type(backend)([firsts[number] for number in sorted(firsts)])


def _measure(recipe: Recipe, point: Point, backend: Backend, plan: Plan) -> dict[str, Any]:
    model = recipe.model(point.cells, backend)
    trial = Trial(model, recipe.initial)
    answer = _answer(trial.march.host()) | {"dtype": model.dtype}
    steps = trial.steps_in(plan.seconds / _REPEATS)
    times = [trial.seconds_for(steps) / steps for _ in range(_REPEATS)]
    facts, engine = model.explain(), trial.march.stepper
    return {
        "seconds": trial.preparation | {"step": statistics.median(times)},
        "repeats": times,
        "steps_per_repeat": steps,
        "kernel": engine.program.describe(),
        **{
            name: getattr(facts, name)
            for name in ("split", "messages_per_step", "bytes_per_step", "memory_per_device")
        },
        **hardware.survey(engine.setup.domain, plan.threads),
        "versions": settings.versions(),
        "answer": answer,
    }


def _answer(host: HostState) -> dict[str, Any]:
    """A checksum that tells equal bits, and a signature that tells equality to round-off."""
    mine = sum(
        checksum([r.start for r in box], values[*(slice(len(r)) for r in box)])
        for box in host.slabs()
        for values in host.fields(box)
    )
    total = sum(host.domain.collect([mine])) % MODULUS
    # Signatures must have equal times, but here the time has round-off too.
    return {"checksum": total, "signature": signature(host) | {"time": 0}}


if __name__ == "__main__":
    main(*sys.argv[1:])
