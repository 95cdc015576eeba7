"""`fs.ensemble`."""

import math
import os
import pickle
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from fluidshard.driver import stopping
from fluidshard.driver.run import INTERRUPTED, STOPPED
from fluidshard.ensembles import packing
from fluidshard.ensembles.identity import fingerprint
from fluidshard.ensembles.member import attempt, failure, share
from fluidshard.ensembles.plan import Plan, require_alike
from fluidshard.ensembles.results import MemberError, Results
from fluidshard.io.format import PARTIAL, writing
from fluidshard.parallel import MPI, launcher, scope


def ensemble(
    function: Callable[[Any], Any] | Iterable[Callable[[], Any]],
    cases: Iterable[Any] | None = None,
    *,
    ranks: int | Iterable[int] = 1,
    directory: str | os.PathLike[str] | None = None,
) -> Results:
    """Call `function(case)` for each case, on whichever ranks come free.

    Every rank calls this alike, and gets the same list: for each case, what its member returned,
    or a `MemberError` if that failed or was stopped. A model that is made inside a member spans
    that member's ranks only.

    Args:
        function: What to call. With no `cases`, a list of functions that take no arguments.
        cases: The argument of each member.
        ranks: How many ranks a member takes, or a number for each; at most all that there are.
        directory: Keep each result here as its member ends, and skip the members that have one.
    """
    if scope.current:
        raise RuntimeError("a member cannot run an ensemble; list all the cases in the outer one")
    # Making the world's backend shares out the GPUs and cores, which no member alone could do.
    world = MPI() if launcher.detect().size > 1 else None
    job = _Job(Plan(function, cases, ranks, world.processes if world else 1), world)
    if directory is not None:
        job.resume(Path(directory).expanduser().absolute())
    with stopping.catching_signals() as job.signals:
        job.work()
        return job.results()


class _Job:
    """One call of `ensemble`, on one rank."""

    signals: list[str]

    def __init__(self, plan: Plan, world: MPI | None) -> None:
        self.plan, self.world, self.first = plan, world, not (world and world.process)
        if world:
            require_alike(world.share(fingerprint(plan.outline())))
        seconds = share(world, self.first and stopping.slurm_seconds_left())[0]
        self.deadline = time.monotonic() + seconds
        self.paths: list[Path] = []
        self.values: dict[int, Any] = {}  # from earlier submissions
        self.outcomes: dict[int, bytes | MemberError] = {}  # of the members that this rank led
        self.reasons: list[str] = []  # to begin no more

    def resume(self, directory: Path) -> None:
        names = self.plan.file_names()
        found: Any = None
        try:
            if self.first:
                with writing(directory):
                    directory.mkdir(parents=True, exist_ok=True)
                    tempfile.TemporaryFile(prefix=PARTIAL, dir=directory).close()
                found = {name: packing.saved(directory / name) for name in names}
        except OSError as error:
            found = error
        if isinstance(found := share(self.world, found)[0], OSError):
            raise found
        self.paths = [directory / name for name in found]
        values = {i: _unpacked(i, data) for i, data in enumerate(found.values()) if data}
        unreadable = [i for i, value in values.items() if isinstance(value, MemberError)]
        again = {i for each in share(self.world, unreadable) for i in each}
        self.values = {i: value for i, value in values.items() if i not in again}
        if self.values and self.first:
            _say(f"{len(self.values)} of {len(names)} members are finished already, in {directory}")

    def work(self) -> None:
        widths = {i: n for i, n in enumerate(self.plan.widths) if i not in self.values}
        if not self.world:
            all(self._member(index, None) for index in widths)
            return
        from fluidshard.parallel.dispatch import hand_out

        if self.first and widths and (idle := self.world.processes % math.gcd(*widths.values())):
            _say(f"{idle} of {self.world.processes} ranks will idle, being too few for a member")
        hand_out(self.world, widths, self._member)

    def results(self) -> Results:
        everyone = share(self.world, (self.outcomes, self.reasons))
        reasons = [reason for _, each in everyone for reason in each]
        for outcomes, _ in everyone:
            self.values |= {i: _unpacked(i, outcome) for i, outcome in outcomes.items()}
        if left := [i for i in range(len(self.plan.cases)) if i not in self.values]:
            requeue = self.paths and not {*reasons} & {*stopping.BY_THE_USER}
            what, status = f"was stopped by {reasons[0]}", INTERRUPTED if requeue else STOPPED
            self.values |= {i: MemberError(i, f"{what} before it began", status) for i in left}
            if self.first:
                _say(f"stopped by {reasons[0]}, with {len(left)} members not begun")
        results = Results(value for _, value in sorted(self.values.items()))
        results.process = launcher.detect().rank
        return results

    def _member(self, index: int, backend: MPI | None) -> bool:
        """Run it, unless it is time to stop. Returns whether it was run."""
        mine = self.signals + [stopping.WALL_LIMIT] * (time.monotonic() > self.deadline)
        if reasons := [reason for each in share(backend, mine) for reason in each]:
            self.reasons += reasons
            return False
        outcome = attempt(index, self.plan.job(index), scope.Member(backend, self.signals))
        if backend and backend.process:
            return True
        self.outcomes[index] = outcome
        if isinstance(outcome, MemberError):
            _say(f"{outcome.traceback}{outcome}")
        elif self.paths:
            try:
                packing.save(self.paths[index], outcome)
            except OSError as error:
                _say(f"the result of member {index} is returned, but not kept: {error}")
        return True


def _unpacked(index: int, outcome: bytes | MemberError) -> Any:
    try:
        return pickle.loads(outcome) if isinstance(outcome, bytes) else outcome
    except Exception as error:
        return failure(index, "returned what cannot be read back", error)


def _say(text: str) -> None:
    """In one piece, so that the ranks' lines do not mingle."""
    sys.stderr.write(f"{text}\n")
    sys.stderr.flush()
