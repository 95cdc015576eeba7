"""What can be plotted: the primitive variables, and what derives from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fluidshard.gas import Gas
from fluidshard.grid import AXES, Grid
from fluidshard.physics.equations import Physics

Index = tuple[slice, ...]


@dataclass(frozen=True)
class Source:
    """Gas to look at. `read(name, index)` gives part of one of `names`, such as "rho" or "vx"."""

    grid: Grid
    periodic: Sequence[bool]
    time: float
    gamma: float
    names: Sequence[str]
    read: Callable[[str, Index], np.ndarray]


def variable_names(physics: Physics) -> list[str]:
    vectors = (vector + axis for vector in "vB"[: 1 + physics.magnetic] for axis in AXES)
    return ["rho", "p", *vectors, *physics.scalars]


def variables(gas: Gas) -> dict[str, np.ndarray]:
    """The gas as one array per name."""
    vectors = {"v": gas.v, "B": () if gas.B is None else gas.B}
    parts = {n + a: q for n, vector in vectors.items() for a, q in zip(AXES, vector, strict=False)}
    return {"rho": gas.rho, "p": gas.p, **parts, **(gas.scalars or {})}


class Region:
    """A part of a source. Only what a quantity needs is read."""

    def __init__(self, source: Source, index: Index) -> None:
        self.source, self.index, self.gamma = source, index, source.gamma

    def __getitem__(self, name: str) -> np.ndarray:
        return self._read(name, self.index)

    def norm(self, vector: str) -> np.ndarray:
        return _norm([self[vector + axis] for axis in AXES])

    def curl(self, vector: str) -> np.ndarray:
        """Its component out of the plane in 2D; otherwise its magnitude."""
        axes = self.source.grid.axes

        def component(s: int, t: int) -> np.ndarray:
            return self._slope(vector + AXES[t], s) - self._slope(vector + AXES[s], t)

        if len(axes) == 2:
            return component(*(axes[::-1] if axes == (0, 2) else axes))
        return _norm([component(1, 2), component(2, 0), component(0, 1)])

    def _read(self, name: str, index: Index) -> np.ndarray:
        if name not in self.source.names:
            raise ValueError(f"this needs {name}, but there is only {', '.join(self.source.names)}")
        return np.asarray(self.source.read(name, index), float)

    def _slope(self, name: str, axis: int) -> np.ndarray:
        """A centred difference, which is one-sided at the sides of the box."""
        grid = self.source.grid
        if axis not in grid.axes:
            return np.zeros([len(range(n)[i]) for n, i in zip(grid.cells, self.index, strict=True)])
        cells, n = np.arange(grid.cells[axis])[self.index[axis]], grid.cells[axis]
        ends = np.array([cells - 1, cells + 1])
        ends = ends if self.source.periodic[axis] else ends.clip(0, n - 1)
        first, last = int((ends % n).min()), int((ends % n).max())
        values = self._read(
            name, (*self.index[:axis], slice(first, last + 1), *self.index[axis + 1 :])
        )
        behind, ahead = (values.take(end % n - first, axis) for end in ends)
        span = (ends[1] - ends[0]).reshape([-1 if a == axis else 1 for a in range(grid.ndim)])
        slope: np.ndarray = (ahead - behind) / (span * grid.spacing[axis])
        return slope


def _norm(components: Sequence[np.ndarray]) -> np.ndarray:
    return np.asarray(np.sqrt(sum(c * c for c in components)))


class Quantity(NamedTuple):
    name: str
    label: str
    colours: str  # for values of one sign
    compute: Callable[[Region], np.ndarray]

    @property
    def never_zero(self) -> bool:
        """If it can be, a logarithmic scale would mostly show the tails that run ahead of waves."""
        return self.name in ("rho", "p", "temperature", "beta")


def _stored(name: str, label: str, colours: str) -> Quantity:
    return Quantity(name, label, colours, lambda region: region[name])


QUANTITIES = (
    _stored("rho", r"density $\rho$", "viridis"),
    _stored("p", "pressure $p$", "inferno"),
    *(_stored(f"v{a}", f"velocity $v_{a}$", "cividis") for a in AXES),
    *(_stored(f"B{a}", f"magnetic field $B_{a}$", "magma") for a in AXES),
    Quantity("speed", "speed $|v|$", "cividis", lambda r: r.norm("v")),
    Quantity("B", "field strength $|B|$", "magma", lambda r: r.norm("B")),
    Quantity("temperature", r"temperature $p/\rho$", "inferno", lambda r: r["p"] / r["rho"]),
    Quantity(
        "mach",
        "Mach number",
        "cividis",
        lambda r: r.norm("v") / np.sqrt(r.gamma * r["p"] / r["rho"]),
    ),
    Quantity("vorticity", r"vorticity $\nabla \times v$", "magma", lambda r: r.curl("v")),
    Quantity("current", r"current $\nabla \times B$", "magma", lambda r: r.curl("B")),
    Quantity("beta", r"plasma $\beta$", "plasma", lambda r: 2 * r["p"] / r.norm("B") ** 2),
)
_ALIASES = {"density": "rho", "pressure": "p", "v": "speed", "velocity": "speed", "j": "current"}
_ALIASES |= {"machnumber": "mach", "plasmabeta": "beta"}


def quantity(name: str, variables: Sequence[str] = ()) -> Quantity:
    """A built-in quantity, or one of the passive scalars among `variables`."""

    def letters(text: str) -> str:
        return "".join(filter(str.isalnum, text.lower()))

    built_in, key = {q.name for q in QUANTITIES}, letters(str(name))
    choices = [*QUANTITIES, *(_stored(n, n, "cividis") for n in variables if n not in built_in)]
    for known in sorted(choices, key=lambda q: q.name != name):
        if known.name == name or letters(known.name) == _ALIASES.get(key, key):
            return known
    raise ValueError(f"unknown field {name!r}; choose from {', '.join(q.name for q in choices)}")


def listed(fields: str | Sequence[str], variables: Sequence[str]) -> list[Quantity]:
    names = fields.split(",") if isinstance(fields, str) else fields
    return [quantity(name, variables) for name in names]


def stored_names(fields: str | Sequence[str] | None, physics: Physics) -> list[str]:
    """The variables that a snapshot holds, if it is to hold `fields`."""
    known, names = variable_names(physics), set()
    for field in listed(known if fields is None else fields, known):
        vector = {"speed": "v", "B": "B"}.get(field.name)
        names |= {vector + axis for axis in AXES} if vector else {field.name}
    if not names or not names <= set(known):
        raise ValueError(
            f"snapshots of this model hold some of {', '.join(known)}, not {fields!r}; derived "
            "fields are worked out when they are plotted"
        )
    return [name for name in known if name in names]
