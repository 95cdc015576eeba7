"""Recognising initial data by samples and sums, within what other hardware might change."""

import math
from typing import Any

import numpy as np

from fluidshard.fields import Box
from fluidshard.grid import scramble
from fluidshard.host import HostState
from fluidshard.io.checksum import weights

_SAMPLES = 64
_TOLERANCE = {"float64": 1e-10, "float32": 2e-6}


def signature(host: HostState) -> dict[str, Any]:
    """For each field: values in fixed cells, the mean, and a sum with pseudo-random signs.

    The last of these notices a change in any one cell.
    """
    domain, fields = host.domain, host.physics.fields
    draws = scramble(np.arange(3 * _SAMPLES, dtype=np.uint64)).reshape(-1, 3)
    cells = (draws % np.array(domain.grid.shape, np.uint64)).tolist()
    samples = dict(
        domain.collect(
            (i, [float(a[0, 0, 0]) for a in host.fields([range(c, c + 1) for c in cell])])
            for i, cell in enumerate(cells)
            if any(all(c in r for c, r in zip(cell, box, strict=True)) for box in host.boxes)
        )
    )

    def sums(box: Box) -> list[float]:
        shape = [len(r) for r in box]
        x, y, z = (1 - 2.0 * (w >> np.uint64(63)) for w in weights([r.start for r in box], shape))
        arrays = [a[*map(slice, shape)].astype(float) for a in host.fields(box)]
        return [total for a in arrays for total in (a.sum(), (a * z).sum(2) @ y @ x, (a * a).sum())]

    volume, size = math.prod(domain.grid.spacing), domain.grid.size
    totals = np.reshape(host.integrals(sums), (-1, 3)) / volume
    result: dict[str, Any] = {"time": host.time, "cells": cells, "fields": {}}
    for number, (field, (total, signed, squares)) in enumerate(zip(fields, totals, strict=True)):
        unit = float(host.units.of(field))
        result["fields"][field.name] = {
            "samples": [unit * samples[i][number] for i in range(_SAMPLES)],
            "mean": unit * total / size,
            "checkered mean": unit * signed / math.sqrt(size),
            # A field of mere round-off is measured against the others.
            "scale": unit * max(math.sqrt(squares / size), 1e-3),
        }
    return result


def differences(old: dict[str, Any], new: dict[str, Any], dtype: str, ndim: int) -> list[str]:
    found = [f"initial time: was {old['time']}, now {new['time']}"] * (old["time"] != new["time"])
    for name, before in old["fields"].items():
        after, scale = new["fields"][name], before["scale"]
        values = [
            (
                f"in cell {cell[:ndim]}",
                a,
                b,
                abs(a) if name in ("rho", "energy") else max(abs(a), scale),
            )
            for cell, a, b in zip(old["cells"], before["samples"], after["samples"], strict=True)
        ]
        values += [
            (f"({key})", before[key], after[key], scale) for key in ("mean", "checkered mean")
        ]
        changed = (v for v in values if abs(v[1] - v[2]) > _TOLERANCE[dtype] * v[3])
        if first := next(changed, None):
            found.append(f"initial {name} {first[0]}: was {first[1]:.12g}, now {first[2]:.12g}")
    return found
