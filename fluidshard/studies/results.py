"""Gathering the runs of a study: their rates, their efficiency, and whether they agree."""

import json
import math
import re
from dataclasses import asdict
from typing import Any

from fluidshard.driver.signature import differences
from fluidshard.studies.plan import Plan, Point, Series
from fluidshard.studies.projection import Record

DIFFERS = "DIFFERS"


def outcome(plan: Plan, point: Point) -> Record:
    """Its `status` is ok, failed or pending."""
    record = {"name": point.name, **asdict(point)}
    result, note, log = (plan.file(point, suffix) for suffix in ("json", "failed", "log"))
    if result.exists():
        record |= {"status": "ok", **json.loads(result.read_text())}
        return record | {"rate": math.prod(point.cells) / record["seconds"]["step"]}
    output = log.read_text(errors="replace") if log.exists() else ""
    errors = re.findall(r"^[\w.]+Error: .*|^.*CANCELLED.*", output, re.MULTILINE)
    if not note.exists() and not errors:
        return record | {"status": "pending"}
    reason = errors[0] if errors else note.read_text().strip()
    return record | {"status": "failed", "reason": reason, "log": str(log)}


def gathered(plan: Plan) -> list[Record]:
    outcomes = {point: outcome(plan, point) for point in plan.points}
    for cells in {point.cells for point in outcomes}:
        _compare([r for p, r in outcomes.items() if p.cells == cells and r["status"] == "ok"])
    return [_series(series, [outcomes[p] for p in series.points]) for series in plan.series]


def _compare(runs: list[Record]) -> None:
    """Put a verdict in place of each answer. The run on the fewest workers is the reference."""
    runs.sort(key=lambda run: int(run["workers"]))
    answers = [run["answer"] for run in runs]
    for run, answer in zip(runs, answers, strict=True):
        first, ndim = answers[0], len(run["cells"])
        found = differences(first["signature"], answer["signature"], first["dtype"], ndim)
        if answer is first:
            run["answer"] = "reference" if len(runs) > 1 else "unchecked"
        elif found:
            run["answer"], what = DIFFERS, found[0].removeprefix("initial ")
            what = re.sub(r": was (.*), now (.*)", r" is \2, but \1", what)
            run["difference"] = f"{what} in {runs[0]['name']}"
        else:
            run["answer"] = "same bits" if answer["checksum"] == first["checksum"] else "round-off"


def _series(series: Series, points: list[Record]) -> Record:
    """Speed-up and efficiency are against the first point that ran."""
    base: Any = next((point for point in points if point["status"] == "ok"), None)

    def relative(point: Record) -> Record:
        gain = point["rate"] / base["rate"]
        return point | {"speed_up": gain, "efficiency": gain * base["workers"] / point["workers"]}

    points = [relative(point) if point["status"] == "ok" else point for point in points]
    return {"kind": series.kind, "label": series.label, "cells": series.cells, "points": points}
