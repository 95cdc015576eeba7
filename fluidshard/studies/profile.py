"""`fs.profile`: where the time of a step goes."""

import dataclasses
import itertools
import json
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from fluidshard.domain import Domain
from fluidshard.driver.outputs import Series, Snapshots
from fluidshard.driver.schedules import Every
from fluidshard.grid import whole_number
from fluidshard.io import settings
from fluidshard.io.format import write_text, writing
from fluidshard.model import Model
from fluidshard.parallel import MPI, resources
from fluidshard.studies import events, hardware, perfetto, text, timeline
from fluidshard.studies.breakdown import Profile
from fluidshard.studies.events import Event, Recording
from fluidshard.studies.timing import Trial

_SECONDS = 1.0
_MOST_STEPS = {True: 2000, False: 100}  # fused or not; each is some 100,000 events
_DRAWN = 16  # processes in the trace


def profile(
    model: Model,
    initial: Any,
    *,
    directory: str | os.PathLike[str] = "profile",
    steps: int | None = None,
    snapshots: int = 1,
) -> Profile:
    """Trace warmed-up steps of the loop that `evolve` and `run` use. All processes call this.

    Args:
        model: What to solve.
        initial: What `model.state` takes, or a state.
        directory: For `trace.json.gz`, `profile.txt` and `profile.json`.
        steps: How many to trace; by default, those of about a second.
        snapshots: How many to write among those steps, to time the output. They are not kept.
    """
    if not isinstance(model, Model):
        raise TypeError(f"the first argument must be an fs.Model, not {type(model).__name__}")
    wanted = None if steps is None else whole_number(steps, "steps", 1)
    snapshots, folder = whole_number(snapshots, "snapshots", 0), Path(directory).expanduser()
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    trial = Trial(model, initial)
    engine, domain = trial.march.stepper, trial.march.stepper.setup.domain
    steps = wanted or min(trial.steps_in(_SECONDS), _MOST_STEPS[not engine.obstacle])
    scratch = Path(domain.on_first(lambda: tempfile.mkdtemp(prefix="snapshots-", dir=folder)))
    try:
        series, numbers = Series(Snapshots(Every(steps=1)), model, scratch), itertools.count()

        def snapshot() -> None:
            series.write(trial.march.host(), next(numbers), {"versions": settings.versions()})

        if snapshots:
            snapshot()  # the first one imports and compiles
        known = None
        while known is not trial.march.phases:  # again, if a step with care had to be compiled
            known, untraced = trial.march.phases, trial.seconds_for(steps)
            recording, wall = _record(trial, steps, snapshots, snapshot)
    finally:
        if model.parallel.process == 0:
            shutil.rmtree(scratch, ignore_errors=True)

    devices = domain.backend.devices(domain.layout)
    own = [d.id if d.platform == "cpu" else d.local_hardware_id for d in devices.values()]
    noun = "rank" if isinstance(domain.backend, MPI) else "device"
    lines = timeline.timelines(recording, own, domain.backend.share)
    named = {f"{noun} {block}": line for block, line in zip(devices, lines, strict=True)}
    facts = hardware.survey(domain)
    result = Profile(
        dict(domain.collect((name, timeline.totals(line)) for name, line in named.items())),
        dict(domain.collect((name, wall) for name in named)),
        steps,
        untraced,
        trial.preparation,
        _workers(domain, noun, facts),
        facts,
        folder / "trace.json.gz",
    )
    where = f"Process {domain.backend.process} on {socket.gethostname()}"
    drawn = domain.collect([(named, where, recording.rows)] * (domain.backend.process < _DRAWN))
    domain.on_first(lambda: _save(result, drawn))
    return result


def _record(
    trial: Trial, steps: int, snapshots: int, snapshot: Callable[[], None]
) -> tuple[Recording, float]:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level, options.enable_hlo_proto = 0, False
    parts = max(1, snapshots)
    with tempfile.TemporaryDirectory() as raw:
        with jax.profiler.trace(raw, profiler_options=options):
            trial.backend.share(None)  # so that all windows open together
            with jax.profiler.TraceAnnotation(events.WINDOW):
                started = time.perf_counter()
                for part in range(parts):
                    trial.step(steps * (part + 1) // parts - steps * part // parts)
                    if snapshots:
                        with jax.profiler.TraceAnnotation(events.OUTPUT):
                            snapshot()
                wall = time.perf_counter() - started
        data = jax.profiler.ProfileData.from_file(str(next(Path(raw).rglob("*.xplane.pb"))))
    loops = filter(None, (trial.march.phases.advance, trial.march.phases.mend))
    return events.read(data.planes, events.purposes(loop.as_text() for loop in loops)), wall


def _workers(domain: Domain, noun: str, facts: dict[str, Any]) -> str:
    count, nodes = text.plural(domain.layout.count, noun), text.plural(facts["nodes"], "node")
    if facts["platform"] != "cpu":
        return f"{count} on {nodes}, each on a real {facts['hardware']}"
    cores = text.plural(facts["cores"] or resources.cores(), "core")
    return f"{count} on {cores} of {facts['hardware']} in {nodes}: threads, not chips of their own"


def _save(result: Profile, drawn: list[Any]) -> None:
    devices = {name: line for named, *_ in drawn for name, line in named.items()}
    ends = list(itertools.accumulate(1e9 * t for t in result.preparation.values()))
    before = [
        Event(start - ends[-1], end - ends[-1], name)
        for name, start, end in zip(result.preparation, [0.0, *ends], ends, strict=False)
    ]
    groups = {
        f"Devices: {result.workers}": devices,
        "Before the traced steps": {"paid once; drawn end to end, without the warm-up": before},
        **{f"{where}: its threads and streams": rows for _, where, rows in drawn},
    }
    perfetto.write(result.trace, groups)
    record = dataclasses.asdict(result) | {"trace": result.trace.name}
    record |= {"unaccounted": result.unaccounted, "imbalance": result.imbalance}
    write_text(result.trace.with_name("profile.json"), json.dumps(record, indent=1))
    write_text(result.trace.with_name("profile.txt"), f"{result}\n")
