"""`fs.run`: the batch driver."""

import math
import os
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fluidshard.domain import Setup
from fluidshard.driver import stopping
from fluidshard.driver.archive import Archive, changed
from fluidshard.driver.outputs import HistoryFile, Integral, all_series
from fluidshard.driver.report import Report
from fluidshard.driver.schedules import Alarm, Every, same_time, schedule, seconds
from fluidshard.driver.signature import signature
from fluidshard.health import UnphysicalError, summary
from fluidshard.io import settings
from fluidshard.io.directory import LAST_GOOD
from fluidshard.io.format import write_checkpoint
from fluidshard.io.restore import load
from fluidshard.march import March
from fluidshard.model import Model
from fluidshard.parallel import scope
from fluidshard.physics.equations import number
from fluidshard.physics.repair import Repairs
from fluidshard.start import start_of
from fluidshard.state import State

INTERRUPTED, STOPPED = 75, 76
_CHECKPOINTS = Every(wall="15m")
_SLOW_DISK = 200e6  # bytes per second, assumed until a checkpoint has been timed


@dataclass(frozen=True)
class Result:
    """How a call of `run` ended. `reason` says what stopped it, if it did not finish."""

    state: State
    reason: str | None
    exit_status: int  # 0 if finished, 75 if it should be requeued, and 76 if it should not
    directory: Path
    steps: int  # that this call took
    compile_seconds: float
    stepping_seconds: float

    @property
    def finished(self) -> bool:
        return self.reason is None


def run(
    model: Model,
    initial: Any,
    *,
    until: float,
    directory: str | os.PathLike[str],
    snapshots: Any = None,
    checkpoints: Any = _CHECKPOINTS,
    history: Any = True,
    integrals: Mapping[str, Integral] | None = None,
    callbacks: Iterable[tuple[Any, Callable[[State], Any]]] | Mapping[Any, Any] = (),
    wall_limit: Any = None,
    start_over: bool = False,
    quiet: bool = False,
) -> Result:
    """Evolve to `until`, writing to `directory`, and going on from whatever is there already.

    It stops early, with a checkpoint, at the wall limit, at SIGTERM, SIGUSR1 or Ctrl-C, or when a
    file named STOP appears in the directory. A schedule is an `Every` or a list of times.

    Args:
        model: What to solve.
        initial: What `model.state` takes, or a state. A checkpoint of another run makes a branch.
        until: The end time. A later one extends a finished run.
        directory: It is refused if it holds a run with another grid, physics or initial data.
        snapshots: A schedule, a `Snapshots` or `Statistics`, or a list of those two.
        checkpoints: A schedule, besides one at a stop and one at the end; None for none at all.
        history: A schedule for the rows of totals; None for no rows.
        integrals: More columns: each `f(gas, at)` is integrated over the volume.
        callbacks: Pairs of a schedule and a function of the state, called on every process.
        wall_limit: A duration from this call. A SLURM job's own limit counts too.
        start_over: Move the directory's output into a folder `previous-N`, and begin again.
        quiet: Show no progress.
    """
    if not isinstance(model, Model):
        raise TypeError(f"the first argument must be an fs.Model, not {type(model).__name__}")
    job = _Job(model, float(number(until, "until")), Path(directory).expanduser().absolute())
    job.plan(snapshots, checkpoints, history, integrals, callbacks, wall_limit)
    report = Report(quiet or model.parallel.process > 0)
    with stopping.catching_signals() as signals, report:
        # Bad initial data are refused before anything on disk is touched.
        job.state = initial if isinstance(initial, State) else model.state(initial)
        job.describe()
        with job.archive.locked():
            if start_over and (folder := job.archive.set_aside()):
                report.say(f"moved the old output to {folder}")
            job.start(report)
            try:
                return job.work(report, signals)
            except UnphysicalError as error:
                job.keep_last_good_state(error)
                raise


class _Job:
    """One call of `run`."""

    state: State  # to start from; it is dropped once the march has it

    def __init__(self, model: Model, until: float, directory: Path) -> None:
        self.began, self.model, self.until = time.monotonic(), model, until
        self.setup = Setup.of(model)
        self.domain, self.archive = self.setup.domain, Archive(directory, self.setup.domain)
        self.written: dict[str, int] = {}  # snapshots of each series

    def plan(
        self,
        snapshots: Any,
        checkpoints: Any,
        history: Any,
        integrals: Any,
        callbacks: Any,
        limit: Any,
    ) -> None:
        def optional(given: Any, name: str, usual: Every) -> Any:
            return (
                None
                if given is None or given is False
                else schedule(usual if given is True else given, name)
            )

        self.series = all_series(snapshots, self.model, self.archive.path)
        self.history = HistoryFile(self.archive.path, integrals)
        self.checkpoints = optional(checkpoints, "checkpoints", _CHECKPOINTS)
        # Often enough to plot, and seldom enough to cost a per cent or two.
        self.rows = optional(
            history, "history", Every(steps=max(100, 15_000_000 // self.model.grid.size))
        )
        if integrals and not self.rows:
            raise ValueError("integrals are columns of the history, which is switched off")
        pairs = list(callbacks.items() if isinstance(callbacks, Mapping) else callbacks)
        if not all(isinstance(p, tuple | list) and len(p) == 2 and callable(p[1]) for p in pairs):
            raise TypeError("callbacks are pairs, as in [(fs.Every(steps=10), function)]")
        self.callbacks = [(schedule(when, "a callback's schedule"), call) for when, call in pairs]
        limit = math.inf if limit is None else seconds(limit, "wall_limit")
        self.limit = min(limit, self.domain.on_first(stopping.slurm_seconds_left))

    def describe(self) -> None:
        model, self.state = self.model, self.state.moved_to(self.setup)
        if self.until < self.state.time:
            raise ValueError(f"until={self.until} lies before the initial time, {self.state.time}")
        self.identity = settings.identity(self.setup, model.physics) | settings.hooked(model)
        self.methods = settings.methods(self.setup, model.cfl)
        where = {"backend": type(model.parallel).__name__, "split": self.domain.layout.split}
        self.records = {
            "settings": {**self.identity, **self.methods, **where, "until": self.until},
            "versions": settings.versions(),
            "initial": signature(self.state.host()),
        }

    def start(self, report: Report) -> None:
        """Resume if there is a run to resume, and compile."""
        checkpoint, old = self.archive.resume_point()
        self.saved_step = checkpoint.step if checkpoint else None
        changes = changed(old["settings"], self.methods) if old else []
        if old:
            self.archive.require_match(old, self.identity, self.records["initial"])
            self.records["initial"] = old["initial"]
        if changes and self.domain.backend.process == 0:
            warnings.warn(f"the run goes on with other methods: {'; '.join(changes)}", stacklevel=3)
        if checkpoint:
            reached = max(checkpoint.time, self.archive.manifest.get("ended", 0))
            if self.until < reached and not same_time(self.until, reached):
                raise ValueError(
                    f"until={self.until} lies before time {reached}, which the run in "
                    f"{self.archive.path} has reached; use another directory, or start over"
                )
            del self.state
            self.state = load(self.setup, self.model.physics, checkpoint)
            self.written = checkpoint.record("snapshots")
            report.say(f"resuming from {checkpoint.path}, at time {checkpoint.time:.6g}")
        started = time.monotonic()
        self.march = March(*start_of(self.model, self.state))
        connecting = self.march.stepper.step.forcing.warm_up_seconds
        self.compile_seconds = max(0.0, time.monotonic() - started - connecting)
        if connecting:
            report.say(f"warming up the FFT's transposes took {connecting:.3g} s")
        self.writing = sum(field.nbytes for field in self.state.fields.values()) / _SLOW_DISK
        del self.state
        self.march.stride(self.march.goal(np.float64(self.until), steps=0))
        self.records["settings"]["kernel"] = self.march.stepper.program.describe()
        self.archive.note(self.records, checkpointed=checkpoint is not None)
        self.domain.on_first(lambda: self.history.cut_back(self.saved_step))
        for series in self.series if changes else ():
            self.domain.on_first(partial(series.drop, self.written.get(series.name, 0)))

    def work(self, report: Report, signals: list[str]) -> Result:
        march, first, stepping = self.march, int(self.march.clock.step), 0.0
        (wall, reason), now = self._poll(signals), self._now()
        began, told = wall, any(march.clock.repairs)
        actions: list[tuple[Any, Callable[[], Any]]] = [
            *((series.when, partial(self._snapshot, series)) for series in self.series),
            *((when, partial(self._call, function)) for when, function in self.callbacks),
            *[(self.rows, self._row)] * bool(self.rows),
        ]
        alarms = [(Alarm(when, *now, wall), action) for when, action in actions]
        saving = Alarm(self.checkpoints or schedule([], ""), *now, wall)
        for alarm, action in alarms if self.saved_step is None else ():
            if alarm.rings_at_start(now[0]):
                action()

        while now[0] < self.until and not reason:
            target = min([self.until, *(alarm.time for alarm, _ in alarms)])
            target = self.until if same_time(target, self.until) else target
            steps = min([saving.step, *(alarm.step for alarm, _ in alarms)]) - now[1]
            started, before = time.monotonic(), wall
            march.stride(
                march.goal(np.float64(target), steps if steps < math.inf else None, saving.time)
            )
            stepping += time.monotonic() - started
            (wall, reason), now = self._poll(signals), self._now()
            for alarm, action in alarms:
                if alarm.rings(*now, wall) or (now[0] == self.until and action == self._row):
                    action()
            if saving.rings(*now, wall):
                self._checkpoint()
            # Leave time for another turn like this one, and for the checkpoint after it.
            if wall + 2 * (wall - before + self.writing) > self.limit:
                reason = reason or stopping.WALL_LIMIT
            if not told and (told := any(march.clock.repairs)):
                report.say(f"by step {now[1]}, {self._repairs()}")
            rate = self.model.grid.size * (now[1] - first) / stepping
            left = (self.until - now[0]) / float(march.clock.dt) * (wall - began) / (now[1] - first)
            report.progress(now[0], self.until, now[1], rate, left)

        reason = reason if now[0] < self.until else None
        if self.checkpoints:
            self._checkpoint()
        elif reason is None:
            self.archive.note(self.records, checkpointed=True, ended=now[0])
        self.domain.on_first(lambda: stopping.remove_stop_files(self.archive.path))
        if told:
            report.say(f"in all, {self._repairs()}")
        ending = f"stopped by {reason}" if reason else "finished"
        report.say(f"{ending} at step {now[1]}, time {now[0]:.6g}")
        requeue = self.checkpoints and reason not in stopping.BY_THE_USER
        status = 0 if reason is None else INTERRUPTED if requeue else STOPPED
        scope.note_run(self.archive.path, status, reason)
        return Result(
            march.finish(),
            reason,
            status,
            self.archive.path,
            now[1] - first,
            self.compile_seconds,
            stepping,
        )

    def keep_last_good_state(self, error: UnphysicalError) -> None:
        """Apart from the checkpoints: a step short of failing is a poor place to resume from."""
        if (
            error.state is not None
            and error.state.step == self._now()[1]
            and self.march.step_back()
        ):
            path = self.archive.path / LAST_GOOD
            write_checkpoint(self.march.host(), path, {**self.records, "snapshots": self.written})
            error.args = (f"{error}. The state one step before is in {path}",)

    def _now(self) -> tuple[float, int]:
        return float(self.march.clock.time), int(self.march.clock.step)

    def _repairs(self) -> str:
        return summary(Repairs(*self.march.clock.repairs), since=Repairs())

    def _poll(self, signals: list[str]) -> tuple[float, str | None]:
        """The wall time and any request to stop, as all processes agree on them."""
        asked = self.domain.backend.process == 0 and stopping.stop_files(self.archive.path)
        reasons = [stopping.STOP_FILE] * bool(asked) + signals
        everyone = self.domain.collect([(time.monotonic() - self.began, reasons)])
        return max(wall for wall, _ in everyone), next(
            (r for _, each in everyone for r in each), None
        )

    def _snapshot(self, series: Any) -> None:
        number = self.written.get(series.name, 0)
        records = {name: self.records[name] for name in ("settings", "versions")}
        series.write(self.march.host(), number, records)
        self.written[series.name] = number + 1

    def _call(self, function: Callable[[State], Any]) -> None:
        function(self.march.state())
        self.domain.collect([])  # a rank that has left is noticed here, and would not be in a step

    def _row(self) -> None:
        self.history.add(self.march.host(), float(self.march.clock.dt))

    def _checkpoint(self) -> None:
        if self.saved_step == (step := self._now()[1]):
            return
        started = time.monotonic()
        self.archive.checkpoint(self.march.host(), {**self.records, "snapshots": self.written})
        if self.saved_step is None:
            self.archive.note(self.records, checkpointed=True)
        self.saved_step, self.writing = step, max(self.domain.collect([time.monotonic() - started]))
