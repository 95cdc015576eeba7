"""When things happen. Schedules by time or steps have no memory, so restarts change nothing."""

import math
import re
from dataclasses import dataclass
from datetime import timedelta
from fractions import Fraction
from typing import Any

import numpy as np

from fluidshard.grid import whole_number
from fluidshard.physics.equations import number

CLOSE = 1e-12  # times that differ by less, relatively, are the same time
_UNITS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_UNITS |= {"h": 3600, "hr": 3600, "hour": 3600, "d": 86400, "day": 86400}
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e\d+)?"


def seconds(duration: Any, name: str) -> float:
    """A duration as a number, a `timedelta`, "1h 30m", or SLURM's "1-12:00:00"."""
    if isinstance(duration, np.timedelta64):
        duration = duration / np.timedelta64(1, "s")
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    value = _parsed(duration, name) if isinstance(duration, str) else float(number(duration, name))
    if value <= 0:
        raise ValueError(f"{name} must be longer than 0, not {duration!r}")
    return value


def _parsed(given: str, name: str) -> float:
    text = given.strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if re.fullmatch(r"\d+:\d\d", text):
        raise ValueError(
            f'{name}="{given}" could be hours or minutes; write "{text}:00" or "0:{text}"'
        )
    if match := re.fullmatch(
        r"(\d+)-(\d+)(?::(\d+))?(?::(\d+))?", text if "-" in text else f"0-{text}"
    ):
        return sum(
            int(n or 0) * unit for n, unit in zip(match.groups(), (86400, 3600, 60, 1), strict=True)
        )
    term = (
        rf"({_NUMBER})\s*({'|'.join(sorted(_UNITS, key=len, reverse=True))})(?:(?<=[a-z][a-z])s)?"
    )
    if not re.fullmatch(rf"(?:{term}(?:,?\s+|(?=\d)|$))+", text):
        raise ValueError(f'{name}="{given}" is not a duration such as "30m", "1h30m" or "11:45:00"')
    return sum(float(n) * _UNITS[unit] for n, unit in re.findall(term, text))


def _as_typed(time: Any, name: str) -> float:
    """Through its shortest decimal, so that a float32 0.1 is 0.1."""
    number(time, name)
    return float(str(np.asarray(time)[()]))


def same_time(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=CLOSE)


@dataclass(frozen=True, kw_only=True)
class Every:
    """At each multiple of a simulated `time` or of `steps`, or after each `wall` duration."""

    time: Any = None
    steps: Any = None
    wall: Any = None

    def __post_init__(self) -> None:
        if sum(value is not None for value in (self.time, self.steps, self.wall)) != 1:
            raise ValueError("Every takes exactly one of time=, steps= and wall=")
        if self.steps is not None:
            object.__setattr__(self, "steps", whole_number(self.steps, "steps", 1))
        elif self.wall is not None:
            object.__setattr__(self, "wall", seconds(self.wall, "wall"))
        elif (time := _as_typed(self.time, "time")) > 0:
            object.__setattr__(self, "time", time)
        else:
            raise ValueError(f"time must be above 0, not {self.time}")

    def next_time(self, after: float) -> float:
        """In decimal arithmetic, so that the third 0.1 is 0.3."""
        if self.time is None:
            return math.inf
        interval = Fraction(repr(self.time))
        return float(interval * (Fraction(after * (1 + CLOSE)) // interval + 1))


@dataclass(frozen=True)
class At:
    """At each of a list of times."""

    times: tuple[float, ...]
    steps = wall = None

    def next_time(self, after: float) -> float:
        return next((time for time in self.times if time > after * (1 + CLOSE)), math.inf)


def schedule(given: Any, name: str) -> Every | At:
    if isinstance(given, Every | At):
        return given
    if np.ndim(given) != 1 or np.asarray(given).dtype.kind not in "iuf":
        raise TypeError(
            f"{name}={given!r} does not say when; give a list of times, or fs.Every with time=, "
            "steps= or wall="
        )
    times = sorted(_as_typed(time, name) for time in given)
    if times and times[0] < 0:
        raise ValueError(f"{name} lists the time {times[0]}, but runs start at 0")
    return At(tuple(times))


class Alarm:
    """Follows a schedule through a run. `wall` is seconds since the job began, on every process."""

    def __init__(self, when: Every | At, time: float, step: int, wall: float) -> None:
        self.when = when
        self._set(time, step, wall)

    def rings_at_start(self, time: float) -> bool:
        return isinstance(self.when, Every) or any(same_time(t, time) for t in self.when.times)

    def rings(self, time: float, step: int, wall: float) -> bool:
        due = (
            time >= self.time
            or same_time(time, self.time)
            or step >= self.step
            or wall >= self.wall
        )
        if due:
            self._set(time, step, wall)
        return due

    def _set(self, time: float, step: int, wall: float) -> None:
        steps, duration = self.when.steps, self.when.wall
        self.time = self.when.next_time(time)
        self.step = (step // steps + 1) * steps if steps else math.inf
        self.wall = wall + duration if duration else math.inf
