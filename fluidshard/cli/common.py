"""What the commands share."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import typer
from rich.console import Console
from rich.table import Table

from fluidshard.health import UnphysicalError
from fluidshard.parallel import failure, launcher

FAILED, REFUSED = 1, 2


def console(stderr: bool = False) -> Console:
    """Only the first rank speaks."""
    return Console(
        stderr=stderr, quiet=launcher.detect().rank > 0, markup=False, highlight=False, emoji=False
    )


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn what the user can put right into a line of text and an exit status."""
    try:
        yield
    except (ValueError, MemoryError, OSError, ImportError, UnphysicalError) as error:
        status = FAILED if isinstance(error, UnphysicalError) else REFUSED
        if launcher.detect().size > 1:
            failure.let_rank_0_speak_first()
            failure.abort(f"error: {error}", status)
        console(stderr=True).print(f"error: {error}", style="red", soft_wrap=True)
        raise typer.Exit(status) from None


def cell_counts(text: str | None) -> int | tuple[int, ...] | None:
    """`128`, `128,64`, `128x64`, `(128, 64)`, `128^3` and the like."""
    if text is None:
        return None
    if power := re.fullmatch(r"\s*([1-9]\d*)\s*(?:(?:\^|\*\*)\s*([123])|([²³]))\s*", text):
        return (int(power[1]),) * int(power[2] or 2 + "²³".index(power[3]))
    words = re.split(r"[\s,;x×*]+", text.lower().strip(" ()[],"))
    if not all(word.isdecimal() for word in words):
        raise ValueError(f"--cells takes whole numbers, as in 128 or 128,64; got {text!r}")
    if any(len(word) > 1 and word.startswith("0") for word in words):
        raise ValueError(f"--cells {text} is ambiguous: commas part the axes, not the thousands")
    return int(words[0]) if len(words) == 1 else tuple(map(int, words))


def print_rows(rows: Mapping[str, str]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for name, text in rows.items():
        table.add_row(name.ljust(12), text)
    console().print(table)


def picture_path(path: Path) -> Path:
    """Refuse now what could not be saved after the run."""
    from matplotlib.backend_bases import FigureCanvasBase

    if path.suffix[1:].lower() not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"{path} must end in a picture's suffix, such as .png or .pdf")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
