"""Runge-Kutta methods that keep only the start of the step and the previous stage."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Stage:
    """`start + keep * (previous - start) + step * dt * L(previous)`.

    With `first_order`, L uses constant reconstruction whatever the model's is.
    """

    step: float
    keep: float = 0.0
    first_order: bool = False


@dataclass(frozen=True)
class Integrator:
    """A named sequence of stages."""

    name: str
    stages: tuple[Stage, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "stages", tuple(self.stages))
        if not self.stages or not all(isinstance(stage, Stage) for stage in self.stages):
            raise TypeError(f"stages must be one or more fs.Stage, not {self.stages!r}")

    def accumulated(self, gains: Sequence[Any]) -> list[Any]:
        """What the result of each stage holds of things that each stage adds once."""
        totals = [gains[0]]
        for stage, gain in zip(self.stages[1:], gains[1:], strict=True):
            totals.append(stage.keep * totals[-1] + gain)
        return totals

    @property
    def times(self) -> list[float]:
        """When, as a share of the step, each stage takes its rates."""
        return [0.0, *self.accumulated([stage.step for stage in self.stages])[:-1]]

    def __repr__(self) -> str:
        return self.name


# A first-order half step, then a full step with its fluxes (Stone & Gardiner 2009).
vl2 = Integrator("vl2", (Stage(step=0.5, first_order=True), Stage(step=1.0)))

# Heun's method, which preserves strong stability (Shu & Osher 1988).
rk2 = Integrator("rk2", (Stage(step=1.0), Stage(step=0.5, keep=0.5)))

# Third order, and strong-stability preserving too (Shu & Osher 1988).
rk3 = Integrator("rk3", (Stage(1.0), Stage(1 / 4, keep=1 / 4), Stage(2 / 3, keep=2 / 3)))
