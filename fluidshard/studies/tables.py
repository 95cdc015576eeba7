"""A study as plain text."""

from collections.abc import Iterator, Mapping
from typing import Any

from fluidshard import memory
from fluidshard.studies import text
from fluidshard.studies.projection import Record
from fluidshard.studies.timing import FIRST_STEPS

CROWDED = "more workers than cores or GPUs"


def heading(series: Mapping[str, Any]) -> str:
    start = "from " * (series["kind"] == "weak")
    return f"{series['label']}, {start}{text.shape(series['cells'])} cells"


def runs(report: Record, status: str = "ok") -> list[Record]:
    points = {p["name"]: p for series in report["series"] for p in series["points"]}
    return [point for point in points.values() if point["status"] == status]


def setting(report: Record) -> str:
    """The hardware and the software, for a caption."""
    done = runs(report)
    names = " and ".join(dict.fromkeys(run["hardware"] for run in done))
    cores = f", {text.plural(report['threads'], 'core')} per worker" * (
        done[0]["platform"] == "cpu"
    )
    nodes = text.plural(max(run["nodes"] for run in done), "node")
    software = ", ".join(f"{name} {done[0]['versions'][name]}" for name in ("fluidshard", "jax"))
    return f"{names}{cores}, on up to {nodes}; {software}".replace("up to 1 ", "1 ")


def written(report: Record) -> str:
    parts = ["\n".join([report["title"], *([setting(report)] if runs(report) else [])])]
    for series in report["series"]:
        rows = text.table([_measured(point) for point in series["points"]])
        parts.append(f"{series['kind'].capitalize()} scaling: {heading(series)}\n{rows}")
    parts.append("\n".join(_notes(report)))
    for curve in report["projection"].get("curves", ()):
        rows = text.table([_projected(point) for point in curve["points"]])
        parts.append(f"PROJECTION of {curve['kind']} scaling: {heading(curve)}\n{rows}")
    parts.append("\n".join(_assumptions(report["projection"])))
    return "\n\n".join(filter(None, parts))


def check(projection: Record) -> str:
    points = (point for curve in projection["curves"] for point in curve["points"])
    errors = [abs(point["error"]) for point in points if point["error"] is not None]
    if not errors:
        return "No other measured point checks it."
    return f"It is off by up to {max(errors):.0%} at {text.plural(len(errors), 'measured point')}."


def _measured(point: Record) -> Record:
    row = {
        "workers": f"{point['workers']}{' *' * point.get('crowded', False)}",
        "cells": text.shape(point["cells"]),
    }
    if point["status"] != "ok":
        return row | {"answer": point["status"]}
    seconds = dict(point["seconds"])
    step = seconds.pop("step")
    names = {"start-up": "start-up", "initial data": "arrays", "compilation": "compile"}
    return row | {
        "answer": point["answer"],
        **{f"{names.get(name, name)}\ns": f"{value:.2f}" for name, value in seconds.items()},
        "step": text.duration(step),
        "spread": f"{(max(point['repeats']) - min(point['repeats'])) / step:.0%}",
        "rate\nM/s": text.figure(point["rate"] / 1e6),
        "efficiency": f"{point['efficiency']:.0%}",
    }


def _notes(report: Record) -> Iterator[str]:
    if done := runs(report):
        yield "M/s is million cell updates per second: the median of warmed-up repeats."
        yield f"Answers are compared after {FIRST_STEPS} steps, among the runs of one grid."
    if any(run["crowded"] for run in done):
        yield f"* {CROWDED}: these points say nothing about scaling."
    yield from (f"{r['name']} DIFFERS: {r['difference']}" for r in done if "difference" in r)
    yield from (
        f"{r['name']} failed: {r['reason']} (see {r['log']})" for r in runs(report, "failed")
    )
    if pending := runs(report, "pending"):
        yield f"Not finished yet: {text.plural(len(pending), 'run')}."


def _projected(point: Record) -> Record:
    seconds = point["seconds"]
    return {
        "workers": point["workers"],
        "block": text.shape(point["block"]),
        "memory": memory.size(point["memory_per_device"]),
        "sent\nper step": memory.size(point["bytes_per_step"]),
        "step": text.duration(seconds["step"]),
        "rate\nM/s": text.figure(point["rate"] / 1e6),
        "efficiency": f"{point['efficiency']:.0%}",
        "exchange\nshare": f"{seconds['exchange'] / seconds['step']:.1%}",
        "overlap\nsaves": f"{point['overlap_saves']:.1%}",
        "against\nmeasured": "" if point["error"] is None else f"{point['error']:+.0%}",
    }


def _assumptions(projection: Record) -> Iterator[str]:
    if "failed" in projection:
        yield f"There is no projection: {projection['failed']}"
    elif projection.get("curves"):
        yield f"A projection is no measurement. It assumes {projection['network']},"
        yield "and that a cell, or one next to the block, costs what it did in the first run,"
        yield f"however small the block and however full the node. {check(projection)}"
