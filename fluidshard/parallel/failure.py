"""Ending the whole job when one process fails, where the others would wait for it for ever."""

import functools
import os
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn

from fluidshard.parallel import launcher, scope


def abort(message: str, status: int = 1) -> NoReturn:
    sys.stdout.flush()
    print(f"rank {launcher.detect().rank}: {message}; ending the job", file=sys.stderr, flush=True)
    time.sleep(0.1)  # for the launcher to pass the message on
    if (mpi := sys.modules.get("mpi4py.MPI")) and mpi.Is_initialized() and not mpi.Is_finalized():
        mpi.COMM_WORLD.Abort(status)
    os._exit(status)  # a normal exit would wait for the others


def let_rank_0_speak_first() -> None:
    """So that an error which all ranks meet is told once."""
    if launcher.detect().rank:
        time.sleep(1)


def deserted(rank: int) -> NoReturn:
    scope.deserted(rank)
    abort(f"rank {rank} has exited, but the others still need it")


@functools.cache
def abort_on_uncaught_errors() -> None:
    report: Callable[..., Any] = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        let_rank_0_speak_first()
        try:
            report(kind, error, traceback)
        finally:
            abort(f"{kind.__name__}: {error}")

    sys.excepthook = hook
