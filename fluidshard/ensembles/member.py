"""Running one member on its own ranks, which all come out of it together and agree on its end."""

import traceback
from collections.abc import Callable
from typing import Any

from fluidshard.ensembles import packing
from fluidshard.ensembles.results import FAILED, MemberError
from fluidshard.parallel import launcher, scope


def attempt(index: int, job: Callable[[], Any], member: scope.Member) -> bytes | MemberError:
    """This rank's packed result, unless the member went wrong on any of its ranks."""
    data, error = b"", None
    with scope.inside(member):
        what = "failed"
        try:
            value = job()
            what = "returned what cannot be sent or stored"
            data = packing.pack(value)
        except (Exception, SystemExit) as raised:
            error = failure(index, what, raised)
    if member.stops:
        status, reason = max(member.stops.values())
        error = MemberError(index, f"was stopped by {reason}", status)
    deserted = member.deserter is not None
    if deserted and not error:
        error = MemberError(index, f"failed: rank {member.deserter} left it early", FAILED)
    if member.backend and not deserted:
        from fluidshard.parallel import communicator

        communicator.leave([member.backend.group])
    # The error of a rank that was deserted is only the echo of another's.
    everyone = sorted(share(member.backend, (deserted, error)), key=lambda entry: entry[0])
    return next((error for _, error in everyone if error), data)


def failure(index: int, what: str, error: BaseException) -> MemberError:
    launch = launcher.detect()
    where = f" on rank {launch.rank}" * (launch.size > 1)
    text = "".join(traceback.format_exception(error))
    summary = f"{what}{where}: {type(error).__name__}: {error}"
    return MemberError(index, summary, FAILED, text, packing.portable(error))


def share(backend: Any, value: Any) -> list[Any]:
    """Every rank's value. A job of one process needs no backend, and so no MPI."""
    return list(backend.share(value)) if backend else [value]
