"""What an ensemble returns."""

from typing import Any

FAILED = 1  # an exit status


class MemberError(Exception):
    """Stands in the results for a member that has none.

    Attributes:
        index: The member's place among the cases.
        error: What it raised; None if it was stopped, or if that cannot be rebuilt here.
        traceback: The traceback of that, as text.
        exit_status: 1 if it failed. If it was stopped, 75 or 76, as for a run.
    """

    def __init__(
        self, index: int, what: str, exit_status: int, traceback: str = "", error: Any = None
    ) -> None:
        super().__init__(index, what, exit_status)
        self.index, self.exit_status = index, exit_status
        self.traceback, self.error = traceback, error

    def __str__(self) -> str:
        return f"member {self.index} {self.args[1]}"

    def __repr__(self) -> str:
        return f"MemberError({str(self)!r})"


class Results(list[Any]):
    """For each case in order, what its member returned, or else a `MemberError`."""

    process = 0  # this one's rank, so that a script can print or plot once

    @property
    def errors(self) -> list[MemberError]:
        return [result for result in self if isinstance(result, MemberError)]

    @property
    def finished(self) -> bool:
        return not self.errors

    @property
    def exit_status(self) -> int:
        """0 if all finished; else 76 or 75 if any was stopped, as for a run; else 1."""
        return max((error.exit_status for error in self.errors), default=0)
