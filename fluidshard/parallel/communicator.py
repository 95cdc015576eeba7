"""Talking to the other ranks of an MPI communicator. Importing this starts MPI."""

import atexit
import ctypes
import functools
import os
import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fluidshard.parallel import failure, launcher, scope
from fluidshard.parallel.layout import Layout

try:
    from mpi4py import MPI
    from mpi4py.util.pkl5 import Intracomm  # whose messages may exceed 2 GiB
except (ImportError, RuntimeError) as error:
    raise ImportError(
        "mpi4py found no MPI library; load your cluster's MPI module, or `pip install mpich`"
    ) from error

_ROOM = 31  # values in a maximum's message, whose size a rank that leaves has to know
_KEY = MPI.Comm.Create_keyval()
_groups: list["Group"] = []


class Group:
    """A private copy of a communicator, so that the user's messages never meet ours."""

    def __init__(self, comm: Any) -> None:
        self.comm, self.rank, self.size = comm.Dup(), comm.rank, comm.size
        self._cartesian: dict[tuple[Any, ...], Any] = {}
        self._subgrids: dict[tuple[Any, ...], Any] = {}

    def maximum(self, value: Any) -> np.ndarray:
        """Each element's largest on any rank. This is also where a rank that has left is seen."""
        scope.admit(self, self.size)
        value = np.asarray(value)
        if value.size > _ROOM:
            return self._reduce(value, MPI.MAX)
        message = np.zeros(_ROOM + 1)
        message[: value.size] = value.ravel()
        self.comm.Iallreduce(MPI.IN_PLACE, message, MPI.MAX).Wait()
        if message[-1]:
            failure.deserted(int(message[-1]) - 1)
        return message[: value.size].reshape(value.shape)

    def total(self, value: Any) -> np.ndarray:
        """Each element's sum over the ranks."""
        return self._reduce(value, MPI.SUM)

    def _reduce(self, value: Any, operation: Any) -> np.ndarray:
        self.maximum(0)  # the one reduction that a rank which has left still answers
        result = np.array(value, float, order="C")
        self.comm.Allreduce(MPI.IN_PLACE, result, operation)
        return result

    def share(self, value: Any) -> list[Any]:
        self.maximum(0)
        values: list[Any] = Intracomm(self.comm).allgather(value)
        return values

    def swap(self, layout: Layout, axis: int, sent: Any, received: Any) -> None:
        """Send `(down, up)` to the neighbours along an axis, and receive the like from them."""
        grid = self._grid(layout)
        below, above = grid.Shift(axis, 1)
        requests = [grid.Irecv(received[0], above, 0), grid.Irecv(received[1], below, 1)]
        requests += [grid.Isend(sent[0], below, 0), grid.Isend(sent[1], above, 1)]
        MPI.Request.Waitall(requests)

    def all_to_all(self, layout: Layout, axes: tuple[int, ...], sent: Any, received: Any) -> None:
        """Among the ranks whose positions differ only along `axes`."""
        if (key := (layout.split, axes)) not in self._subgrids:
            self._subgrids[key] = self._grid(layout).Sub([axis in axes for axis in range(3)])
        self._subgrids[key].Alltoall(sent[0], received[0])

    def _grid(self, layout: Layout) -> Any:
        if (key := (layout.split, layout.periodic)) not in self._cartesian:
            self._cartesian[key] = self.comm.Create_cart(*key, reorder=False)
        return self._cartesian[key]

    def write(self, path: str, offset: int, shape: Sequence[int], slabs: Iterable[Any]) -> None:
        """Write a slab from each rank at a time, until none has any left."""
        slabs, errors = iter(slabs), []
        try:
            file = MPI.File.Open(self.comm, path, MPI.MODE_WRONLY)
        except MPI.Exception as error:
            raise OSError(str(error)) from None
        while self.maximum((slab := next(slabs, None)) is not None):
            # A rank that has run out takes part with no bytes, and one that has failed goes on.
            corner, values = slab or ([0] * len(shape), np.zeros([1] * len(shape)))
            value = MPI.BYTE.Create_contiguous(values.itemsize)
            view = value.Create_subarray(shape, values.shape, corner).Commit()
            try:
                file.Set_view(offset, MPI.BYTE, view)
                file.Write_all([values, values.nbytes if slab else 0, MPI.BYTE])
            except MPI.Exception as error:
                errors.append(" ".join(str(error).split()))
            view.Free()
            value.Free()
        file.Close()
        if errors:
            raise OSError(errors[0])


def group(comm: Any) -> Group:
    """The one `Group` of a communicator; by default, of the world or the running member."""
    launch = launcher.detect()
    if MPI.COMM_WORLD.size == 1 < launch.size:
        raise ValueError(
            f"{launch.name} started {launch.size} ranks, but {library()} sees only one, so each "
            "would run the whole problem; use that library's own mpiexec, or give srun "
            "--mpi=pmi2 or --mpi=pmix"
        )
    if comm is None and (member := scope.backend()):
        return member.group
    comm = MPI.COMM_WORLD if comm is None else comm
    if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
        raise TypeError(f"comm must be an mpi4py communicator that holds this rank, not {comm!r}")
    scope.admit(comm.Get_attr(_KEY), comm.size)
    if comm.Get_attr(_KEY) is None:
        _groups.append(Group(comm))
        comm.Set_attr(_KEY, _groups[-1])
    if MPI.COMM_WORLD.size > 1:
        failure.abort_on_uncaught_errors()
    found: Any = comm.Get_attr(_KEY)
    return found


@atexit.register
def leave(groups: Sequence[Group] = _groups) -> None:
    """Answer each group's next reduction with "gone". That is harmless if the others are too."""
    if MPI.Is_finalized():
        return
    messages = [np.append(np.zeros(_ROOM), MPI.COMM_WORLD.rank + 1) for _ in groups]
    requests = [
        g.comm.Iallreduce(MPI.IN_PLACE, m, MPI.MAX) for g, m in zip(groups, messages, strict=True)
    ]
    while not MPI.Request.Testall(requests):
        time.sleep(0.002)


def library() -> str:
    return " ".join(MPI.Get_library_version().splitlines()[0].split(",")[0].split()).strip("\0")


@functools.cache
def cuda_aware() -> bool:
    """Whether the library says that it takes pointers to GPU memory."""
    if os.environ.get("MPICH_GPU_SUPPORT_ENABLED") == "1":  # Cray's
        return True
    query = getattr(ctypes.CDLL(MPI.__file__), "MPIX_Query_cuda_support", None)
    return bool(query and query() == 1)
