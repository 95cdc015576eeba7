"""Reasons to stop before the end: signals, the wall clock and a stop file."""

import contextlib
import math
import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fluidshard.driver.schedules import seconds
from fluidshard.parallel import scope

WALL_LIMIT, STOP_FILE = "wall limit", "stop file"
BY_THE_USER = (STOP_FILE, "SIGINT")
_SLURM_MARGIN = 30  # seconds, for what a script does after the run


def slurm_seconds_left() -> float:
    """SLURM sets the variable since version 23.02; before that, squeue knows."""
    if (end := os.environ.get("SLURM_JOB_END_TIME", "")).isdigit():
        return int(end) - time.time() - _SLURM_MARGIN
    if (job := os.environ.get("SLURM_JOB_ID")) and shutil.which("squeue"):
        with contextlib.suppress(subprocess.SubprocessError, ValueError):  # as with UNLIMITED
            query = ["squeue", "--noheader", "--format=%L", f"--jobs={job}"]
            left = subprocess.check_output(query, text=True, timeout=30).split("\n")[0].strip()
            return seconds(f"0:{left}" if left.count(":") == 1 else left, "squeue") - _SLURM_MARGIN
    return math.inf


@contextlib.contextmanager
def catching_signals() -> Iterator[list[str]]:
    """Gives the names of the signals so far. A second Ctrl-C interrupts at once."""
    caught: list[str] = scope.current.signals if scope.current else []

    def handle(number: int, _: Any) -> None:
        if number == signal.SIGINT and "SIGINT" in caught:
            raise KeyboardInterrupt
        caught.append(signal.Signals(number).name)

    main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT) if main else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def stop_files(directory: Path) -> list[Path]:
    return [directory / name for name in ("STOP", "stop") if (directory / name).is_file()]


def remove_stop_files(directory: Path) -> None:
    for path in stop_files(directory):
        path.unlink(missing_ok=True)
