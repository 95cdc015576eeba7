"""Telling the user how a run is going: a bar on a terminal or in a notebook, and lines in a log."""

import time
from datetime import timedelta
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

_LOG_SECONDS = 60


class Report:
    def __init__(self, quiet: bool) -> None:
        self.console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False)
        self.live = (self.console.is_terminal or self.console.is_jupyter) and not quiet
        columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
        self.bar = Progress(*columns, console=self.console, transient=True, disable=not self.live)
        self.task, self.logged = self.bar.add_task("starting", total=None), time.monotonic()

    def __enter__(self) -> "Report":
        self.bar.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if self.live:
            self.bar.stop()

    def say(self, text: str) -> None:
        self.console.print(text, soft_wrap=True)

    def progress(self, now: float, until: float, step: int, rate: float, left: float) -> None:
        text = f"step {step}, time {now:.6g} of {until:.6g}, {rate / 1e6:.3g} M updates/s"
        text += f", {timedelta(seconds=round(min(left, 1e9)))} left"
        self.bar.update(self.task, description=text, total=until, completed=now)
        if not self.live and time.monotonic() > self.logged + _LOG_SECONDS:
            self.logged = time.monotonic()
            self.say(text)
