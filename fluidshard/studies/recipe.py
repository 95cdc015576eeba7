"""A model apart from its backend, to be made again on another grid or in another process."""

import dataclasses
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from fluidshard.grid import Grid
from fluidshard.model import Model
from fluidshard.parallel import Backend
from fluidshard.studies import text


@dataclasses.dataclass(frozen=True)
class Recipe:
    options: dict[str, Any]  # of `Model`
    initial: Any = None

    @classmethod
    def of(cls, model: Model, initial: Any = None) -> "Recipe":
        if not isinstance(model, Model):
            raise TypeError(f"the first argument must be an fs.Model, not {type(model).__name__}")
        names = (field.name for field in dataclasses.fields(model) if field.name != "parallel")
        return cls({name: getattr(model, name) for name in names}, initial)

    def grid(self, cells: Any = None) -> Grid:
        """The same box with other cells. One number is for x, and keeps the proportions."""
        own: Grid = self.options["grid"]
        if cells is None:
            return own
        counts = Grid(cells).cells
        if np.ndim(cells) == 0:
            ratio = counts[0] / own.cells[own.axes[0]]
            counts = tuple(max(2, round(n * ratio)) if n > 1 else 1 for n in own.cells)
        if len(counts) != own.ndim or Grid(counts).axes != own.axes:
            raise ValueError(
                f"{text.shape(counts)} cells have other axes than the model's "
                f"{text.shape(own.cells)}; give as many, or make another model"
            )
        return Grid(counts, own.lower, own.upper)

    def model(self, cells: Any, backend: Backend) -> Model:
        options: dict[str, Any] = {**self.options, "grid": self.grid(cells), "parallel": backend}
        return Model(**options)

    def pickled(self) -> bytes:
        """Functions of a script or a notebook go whole, and those of modules by name."""
        try:
            data: bytes = cloudpickle.dumps(self)
        except Exception as error:
            raise ValueError(
                f"the model and its initial data cannot be sent to another process ({error}); "
                "open files and make backends inside your functions, not around them"
            ) from error
        return data

    @staticmethod
    def load(path: Path) -> "Recipe":
        recipe: Recipe = cloudpickle.loads(path.read_bytes())
        return recipe
