"""Handing jobs to ranks as they come free. Importing this starts MPI.

A thread of rank 0 keeps the queue, so that rank 0 works too. A counter in an MPI window would
not do: MPICH answers one-sided calls only once their target, which is busy, enters MPI.
"""

import functools
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from fluidshard.parallel import communicator, failure
from fluidshard.parallel.mpi import MPI

_ORDER, _REPORT = 1, 2  # tags
_LONGEST_NAP = 0.01  # seconds


def hand_out(world: MPI, widths: Mapping[int, int], work: Callable[[int, MPI], bool]) -> None:
    """Call `work(job, backend)` on as many ranks as each job is wide. All ranks call this.

    Once the first rank of a job returns False, no more are begun.
    """
    comm = world.group.comm
    if communicator.MPI.Query_thread() < communicator.MPI.THREAD_MULTIPLE:
        raise RuntimeError(
            f"an ensemble needs MPI_THREAD_MULTIPLE, but {communicator.library()} was started "
            "without it; leave mpi4py.rc.thread_level alone, or use a library that has it"
        )

    def keep_queue() -> None:
        try:
            _dispatch(comm, widths)
        except Exception as error:
            sys.excepthook(type(error), error, error.__traceback__)
            failure.abort("work can no longer be handed out")

    thread = threading.Thread(target=keep_queue, daemon=True)
    if comm.rank == 0:
        thread.start()
    while order := _receive(comm, _ORDER):
        job, ranks = order
        go_on = work(job, _backend(world, ranks))
        if comm.rank == ranks[0]:
            comm.send((ranks, go_on), 0, _REPORT)
    if comm.rank == 0:
        thread.join()


def _dispatch(comm: Any, widths: Mapping[int, int]) -> None:
    """The widest jobs go first, lest they wait for narrow ones, each to neighbouring ranks."""
    queues: dict[int, deque[int]] = {n: deque() for n in sorted({*widths.values()}, reverse=True)}
    for job, width in widths.items():
        queues[width].append(job)
    busy = bytearray(comm.size)
    while True:
        for width, queue in queues.items():
            while queue and (first := busy.find(bytes(width))) >= 0:
                job, ranks = queue.popleft(), range(first, first + width)
                for rank in ranks:
                    busy[rank] = True
                    comm.send((job, ranks), rank, _ORDER)
        if not any(busy):
            break
        ranks, go_on = _receive(comm, _REPORT)
        busy[ranks.start : ranks.stop] = bytes(len(ranks))
        if not go_on:
            queues.clear()
    for rank in range(comm.size):
        comm.send(None, rank, _ORDER)


def _receive(comm: Any, tag: int) -> Any:
    """MPI's own waiting would spin on a core that others need."""
    nap = 1e-4
    # A probe may only set a message in motion, for the next one to find.
    while not (message := comm.improbe(tag=tag) or comm.improbe(tag=tag)):
        time.sleep(nap := min(2 * nap, _LONGEST_NAP))
    return message.recv()


@functools.cache
def _backend(world: MPI, ranks: range) -> MPI:
    """It is kept, so that members on the same ranks share compiled steps."""
    comm = world.group.comm
    return MPI(comm.Create_group(comm.group.Incl(ranks)))
