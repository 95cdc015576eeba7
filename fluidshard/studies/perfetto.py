"""A trace for Perfetto, in Chrome's format, whose rows say what they are."""

import gzip
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fluidshard.io.format import writing
from fluidshard.studies.events import Event

Rows = Mapping[str, Sequence[Event]]


def write(path: Path, groups: Mapping[str, Rows]) -> None:
    trace = {"traceEvents": list(_entries(groups)), "displayTimeUnit": "ms"}
    with writing(path):
        path.write_bytes(gzip.compress(json.dumps(trace).encode(), compresslevel=3))


def _entries(groups: Mapping[str, Rows]) -> Iterator[dict[str, Any]]:
    """Perfetto drops events before time zero, and those that overlap by a rounding error."""
    everything = (event for rows in groups.values() for row in rows.values() for event in row)
    zero, numbers = min(event.start for event in everything), itertools.count(len(groups) + 1)
    for pid, (title, rows) in enumerate(groups.items(), 1):
        yield from _named("process", title, pid, {"pid": pid})
        for (name, row), tid in zip(rows.items(), numbers, strict=False):
            place = {"pid": pid, "tid": tid}
            yield from _named("thread", name, tid, place)
            for event in row:
                start, end = (round(time - zero) for time in (event.start, event.end))
                label = event.name
                if event.phase not in (None, label):
                    label = f"{event.phase}: {label}"
                yield {
                    "ph": "X",
                    "name": label,
                    "ts": start / 1e3,
                    "dur": (end - start) / 1e3,
                } | place


def _named(kind: str, name: str, order: int, place: dict[str, int]) -> Iterator[dict[str, Any]]:
    yield {"ph": "M", "name": f"{kind}_name", "args": {"name": name}} | place
    yield {"ph": "M", "name": f"{kind}_sort_index", "args": {"sort_index": order}} | place
