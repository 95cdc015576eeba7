"""The static part of a model, from which everything that is compiled derives."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import jax

from fluidshard.grid import Grid
from fluidshard.hooks import Hooks
from fluidshard.options import Sides
from fluidshard.parallel.backend import Backend
from fluidshard.parallel.layout import Layout
from fluidshard.physics.arrays import T
from fluidshard.physics.boundaries import periodic, reflecting
from fluidshard.physics.equations import Field
from fluidshard.scheme import Scheme
from fluidshard.stencil.graph import Offset


@dataclass(frozen=True)
class Domain:
    """A grid spread over blocks. A state can be evolved by any model with the same domain."""

    grid: Grid
    backend: Backend
    layout: Layout
    walls: frozenset[tuple[int, int]]  # by axis and side; no field crosses them

    @property
    def blocks(self) -> list[int]:
        """The blocks that this process holds."""
        return list(self.backend.devices(self.layout))

    def collect(self, values: Iterable[T]) -> list[T]:
        """The values of all processes in one list, on every process."""
        return [value for each in self.backend.share(list(values)) for value in each]

    @contextmanager
    def together(self) -> Iterator[None]:
        """If the body is refused on any process, raise that on all, so that none waits."""
        errors = []
        try:
            yield
        except (ValueError, OSError) as error:
            errors.append(error)
        if errors := errors + self.collect(errors):
            raise errors[0]

    def on_first(self, function: Callable[[], T]) -> T:
        """Call `function` on the first process alone, and give its result or error to all."""
        with self.together():
            results = [function()] if self.backend.process == 0 else []
        return self.collect(results)[0]

    def require_one_process(self, what: str) -> None:
        if self.backend.processes > 1:
            raise NotImplementedError(
                f"{what} need the whole grid in one process, not on {self.backend.processes}; "
                "run one process with fs.ShardMap() on several devices, or give each rank a model "
                "of its own with fs.ensemble"
            )

    def extra(self, field: Field) -> Offset:
        return field.extra(self.grid.axes)

    def stored_shape(self, field: Field) -> tuple[int, ...]:
        """The shape of one block's piece of a field."""
        return tuple(n + e for n, e in zip(self.layout.capacity, self.extra(field), strict=True))


@dataclass(frozen=True)
class Setup:
    domain: Domain
    scheme: Scheme
    boundaries: Sides
    kernel: str

    @classmethod
    def of(cls, model: Any) -> "Setup":
        # Of a side that has a function, only that it has one is static.
        sides = tuple(tuple(replace(b, function=None) for b in pair) for pair in model.boundaries)
        domain, hooks = _domain(model.grid, model.parallel, sides), Hooks.of(model)
        scheme = Scheme(
            jax.tree.structure(model.physics),
            model.physics.fields,
            model.riemann,
            model.reconstruction,
            model.integrator,
            model.grid.axes,
            model.dtype,
            hooks,
            domain.layout.periodic if hooks else (),
        )
        return cls(domain, scheme, sides, model.kernel)


@functools.lru_cache(maxsize=64)
def _domain(grid: Grid, backend: Backend, sides: Sides) -> Domain:
    wraps = tuple(lower == periodic for lower, _ in sides)
    walls = frozenset((a, s) for a in range(3) for s in range(2) if sides[a][s] == reflecting)
    return Domain(grid, backend, backend.layout(grid.shape, wraps), walls)
