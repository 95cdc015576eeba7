"""The arguments of `fs.ensemble`, checked."""

import functools
import hashlib
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fluidshard.ensembles.identity import fingerprint


class Plan:
    """For each member: its case, and how many of the job's `processes` it takes."""

    def __init__(self, function: Any, cases: Any, ranks: Any, processes: int) -> None:
        if callable(function) != (cases is not None):
            raise TypeError(
                "give a function and its cases, as in fs.ensemble(f, [1, 2]), or only a list of "
                "functions that take no arguments"
            )
        self.function = operator.call if cases is None else function
        self.cases = _listed(function if cases is None else cases, "the cases")
        if cases is None and (odd := [job for job in self.cases if not callable(job)]):
            raise TypeError(f"a member must be a function that takes no arguments, not {odd[0]!r}")
        each = _listed(ranks, "ranks") if isinstance(ranks, Iterable) else [ranks] * len(self.cases)
        if len(each) != len(self.cases):
            raise ValueError(
                f"ranks has {len(each)} entries, but there are {len(self.cases)} cases"
            )
        if odd := [n for n in each if not hasattr(n, "__index__") or n < 1]:
            raise ValueError(f"ranks must be positive whole numbers, not {odd[0]!r}")
        self.widths = [min(int(n), processes) for n in each]

    def job(self, index: int) -> Callable[[], Any]:
        return functools.partial(self.function, self.cases[index])

    def outline(self) -> list[Any]:
        """What must be the same on all ranks, as far as that can be told."""

        def of(case: Any) -> str | None:
            try:
                return fingerprint(case, surroundings=False)
            except Exception:
                return None

        return [*zip(map(of, self.cases), self.widths, strict=True)]

    def file_names(self) -> list[str]:
        """They tell what is computed, and not where in the list or on how many ranks."""
        common, names = _recognise(self.function, "the function"), []
        repeats = Counter[str]()  # a case that is listed twice may hold random numbers
        for index, case in enumerate(self.cases):
            repeats[own := _recognise(case, f"case {index}")] += 1
            name = hashlib.sha256(f"{common} {own} {repeats[own]}".encode()).hexdigest()
            names.append(f"member_{name[:32]}.pickle")
        return names


def require_alike(outlines: Sequence[Any]) -> None:
    if odd := [rank for rank, outline in enumerate(outlines) if outline != outlines[0]]:
        raise ValueError(
            f"rank {odd[0]} has other cases than rank 0, or in another order; every rank must "
            "give the same, so seed anything random, and sort what comes from a set"
        )


def _listed(values: Any, what: str) -> list[Any]:
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | Mapping | set):
        raise TypeError(f"{what} must be a list or the like, not {type(values).__name__}")
    return list(values)


def _recognise(value: Any, what: str) -> str:
    try:
        return fingerprint(value)
    except Exception as error:
        raise ValueError(
            f"{what} holds or uses something that a later submission could not recognise "
            f"({error}); make that inside the member, or give no directory"
        ) from error
