"""What a model would need on devices that are not here: blocks, messages and memory."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from fluidshard import memory
from fluidshard.domain import Setup
from fluidshard.model import Model
from fluidshard.parallel import binding
from fluidshard.parallel.layout import COMFORTABLE, Layout, choose_split, thinnest
from fluidshard.parallel.single import Single
from fluidshard.physics.boundaries import periodic
from fluidshard.stepper import Stepper
from fluidshard.studies import text
from fluidshard.studies.recipe import Recipe

_MOST = 2**20  # GPUs


class _Imagined(Single):
    """So many devices, for which a step can be laid out but not compiled."""

    def __init__(self, count: int, gpus: bool) -> None:
        self.count, self.gpus = count, gpus

    def identity(self) -> tuple[Any, ...]:
        return self.count, self.gpus

    def layout(self, cells: Sequence[int], periodic: Sequence[bool]) -> Layout:
        return Layout.balanced(cells, periodic, choose_split(cells, periodic, self.count))

    def devices(self, layout: Layout) -> dict[int, Any]:
        device = SimpleNamespace(
            platform="gpu" if self.gpus else "cpu",
            device_vendor="NVIDIA" * self.gpus,
            client=SimpleNamespace(runtime_type="compile_only_runtime"),
        )
        return {0: device}


def imagine(recipe: Recipe, cells: Any, count: int, gpus: bool) -> Stepper | None:
    """The stepper that `ShardMap` or `MPI` would make; None if its blocks would be too thin."""
    shape = recipe.grid(cells).shape
    wraps = [lower == periodic for lower, _ in recipe.options["boundaries"]]
    if thinnest(shape, choose_split(shape, wraps, count)) < COMFORTABLE:
        return None
    return Stepper(Setup.of(recipe.model(cells, _Imagined(count, gpus))), 1)


@dataclass(frozen=True, repr=False)
class Fit:
    """Print it, or read its attributes. Bytes are those of one GPU."""

    fits: bool  # on the number of GPUs asked about, or else on any
    fewest: int | None  # GPUs that hold the grid
    bytes_needed: dict[int, int]  # by the number of GPUs
    bytes_usable: int
    text: str

    def __repr__(self) -> str:
        return self.text


def fit(model: Model, *, memory: Any = "80 GB", cells: Any = None, gpus: Any = None) -> Fit:
    """Whether a model fits on NVIDIA GPUs, and on how many. None need be present.

    Args:
        model: What to solve. Its backend does not matter.
        memory: Of one GPU: bytes, `"80 GB"`, or a name such as `"H100"`.
        cells: Another grid in the same box.
        gpus: A number of GPUs to ask about, or several.
    """
    recipe, whole = Recipe.of(model), text.capacity(memory)
    return _fit(recipe, recipe.grid(cells).cells, whole, text.counts(gpus, "gpus"))


def _fit(recipe: Recipe, cells: tuple[int, ...], whole: float, asked: list[int]) -> Fit:
    usable, fewest = int(binding.WHOLE * whole), None
    least = memory.at_least(Setup.of(recipe.model(cells, Single()))) / usable
    if max([least, *asked]) > _MOST:
        raise ValueError(f"that is more than {_MOST} GPUs; use fewer cells, or larger GPUs")
    engines: dict[int, Stepper | None] = {}
    for count in itertools.takewhile(lambda n: n <= 64 * max(1, least), _handy_counts(least)):
        if (engine := imagine(recipe, cells, count, True)) and memory.marching(engine) <= usable:
            engines[fewest := count] = engine
            break
    rounded = [1 << (fewest - 1).bit_length()] if fewest else []
    engines |= {n: imagine(recipe, cells, n, True) for n in {*asked, *rounded} - {fewest} if n}
    needed = {n: memory.marching(engine) for n, engine in sorted(engines.items()) if engine}
    rows = []
    for count, engine in sorted(engines.items()):
        row = {"GPUs": str(count), "fits": "blocks too thin"}
        if engine:
            block = engine.layout.capacity[: len(cells)]
            row |= {
                "fits": "yes" if needed[count] <= usable else "NO",
                "split": text.shape(engine.layout.split[: len(cells)]),
                "block": text.shape(block),
                "per GPU": memory.size(needed[count]),
                "of the usable": f"{needed[count] / usable:.0%}",
                "bytes per cell": f"{needed[count] / math.prod(block):.0f}",
            }
        rows.append(row)
    verdict = f"fit on {text.plural(fewest, 'GPU')}" if fewest else "fit on no number of GPUs"
    lines = [
        f"{text.shape(cells)} cells {verdict} of {memory.size(whole)}, "
        f"of which JAX takes {memory.size(usable)}.",
        *([text.table(rows)] if rows else []),
        "This is worked out from the blocks and the kernels' scratch space, not measured.",
    ]
    for engine in itertools.islice(filter(None, engines.values()), 1):
        lines += [f"It is rough, as {engine.obstacle}."] * bool(engine.obstacle)
        if engine.stencils.fields or engine.stencils.rates:
            lines.append("The sources' own fields and transforms need more; leave room for them.")
    fits = all(needed.get(n, math.inf) <= usable for n in asked) if asked else bool(fewest)
    return Fit(fits, fewest, needed, usable, "\n".join(lines))


def _handy_counts(least: float) -> Iterator[int]:
    """Products of 2, 3, 5 and 7, as other counts make blocks with much surface."""
    return (n for n in itertools.count(max(1, math.ceil(least))) if pow(210, 32, n) == 0)
