"""Runge-Kutta methods that keep only the start of the step and the previous stage."""

from dataclasses import dataclass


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

    def __repr__(self) -> str:
        return self.name


# A first-order half step, then a full step with its fluxes (Stone & Gardiner 2009).
vl2 = Integrator("vl2", (Stage(step=0.5, first_order=True), Stage(step=1.0)))

# Heun's method, which preserves strong stability (Shu & Osher 1988).
rk2 = Integrator("rk2", (Stage(step=1.0), Stage(step=0.5, keep=0.5)))
