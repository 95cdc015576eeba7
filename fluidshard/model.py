"""The model: what is solved, on which grid, and by which methods."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax

from fluidshard import options
from fluidshard.domain import Setup
from fluidshard.explain import Explanation, explain
from fluidshard.gas import Gas
from fluidshard.grid import Grid, Points
from fluidshard.initial import initial_state
from fluidshard.io.reader import Checkpoint
from fluidshard.io.restore import restore
from fluidshard.parallel import Backend, default
from fluidshard.physics.boundaries import periodic
from fluidshard.physics.equations import Physics
from fluidshard.physics.integrators import Integrator, vl2
from fluidshard.physics.reconstruction import Reconstruction, plm
from fluidshard.physics.riemann import RiemannSolver, hllc, hlld
from fluidshard.sampling import UserSampler
from fluidshard.state import State


class Model(eqx.Module):
    """A grid, the equations, and the methods that solve them.

    Args:
        grid: The box and its cells.
        physics: `Euler(gamma=)` or `MHD(gamma=)`.
        riemann: The flux through a face; by default `hllc` for Euler and `hlld` for MHD.
        reconstruction: Face values from cell averages.
        integrator: The stages of a time step.
        cfl: The share of a cell that the fastest signal along any axis crosses in a step. At
            most 1, 1/2 and 1/3 in one, two and three dimensions.
        boundaries: One rule for all sides, or `{"x": rule, "y": (lower, upper)}`. Axes that are
            not named are periodic. A rule may be a function `f(gas, at) -> Gas`.
        sources: Functions `f(gas, at) -> Rates`, or values such as `Gravity` and `Viscosity`.
        parallel: The backend that spreads the grid over devices; by default `MPI()` under a
            launcher with several ranks, and otherwise `ShardMap()`.
        kernel: "auto" fuses the step where it can, "fused" insists, and "xla" never does.
        dtype: "float64" or "float32". Time and coordinates are float64 either way.
    """

    grid: Grid = eqx.field(static=True)
    physics: Physics
    riemann: RiemannSolver = eqx.field(static=True)
    reconstruction: Reconstruction = eqx.field(static=True)
    integrator: Integrator = eqx.field(static=True)
    cfl: Any
    boundaries: options.Sides
    sources: tuple[Any, ...]
    parallel: Backend = eqx.field(static=True)
    kernel: str = eqx.field(static=True)
    dtype: str = eqx.field(static=True)

    def __init__(
        self,
        grid: Grid,
        physics: Physics,
        *,
        riemann: RiemannSolver | str | None = None,
        reconstruction: Reconstruction | str = plm,
        integrator: Integrator | str = vl2,
        cfl: Any = 0.3,
        boundaries: Any = periodic,
        sources: Any = (),
        parallel: Backend | None = None,
        kernel: str = "auto",
        dtype: Any = "float64",
    ) -> None:
        if not isinstance(grid, Grid):
            raise TypeError(f"grid must be an fs.Grid, such as fs.Grid((64, 64)), not {grid!r}")
        if not isinstance(physics, Physics):
            raise TypeError(f"physics must be fs.Euler(gamma=) or fs.MHD(gamma=), not {physics!r}")
        if not isinstance(parallel, Backend | None):
            raise TypeError(f"parallel must be a backend such as fs.ShardMap(), not {parallel!r}")
        if riemann is None:
            riemann = hlld if physics.magnetic else hllc
        self.grid, self.physics = grid, physics
        self.riemann = options.choice("riemann", riemann, Callable)
        self.reconstruction = options.choice("reconstruction", reconstruction, Callable)
        self.integrator = options.choice("integrator", integrator, Integrator)
        self.cfl = options.courant_number(cfl, grid)
        self.boundaries = options.sides(boundaries, grid)
        self.sources = options.sources(sources)
        self.parallel = parallel or default()
        self.kernel = options.choice("kernel", kernel, str)
        self.dtype = options.precision(dtype)
        options.check_solver(self.riemann, jax.tree.structure(physics))

    def state(self, initial: Callable[[Points], Gas] | Gas | Checkpoint) -> State:
        """The state at time 0, from a function `f(at) -> Gas` or a `Gas` of whole arrays.

        From a checkpoint, the state at its time, on this model's physics and on a grid that may
        be finer by whole factors.
        """
        setup = Setup.of(self)
        if isinstance(initial, Checkpoint):
            return restore(setup, self.physics, initial)
        sampler = UserSampler(initial, setup.domain, self.physics)
        return initial_state(setup, self.physics, sampler)

    def explain(self) -> Explanation:
        """What will run: the kernel, its reach, the decomposition, messages and memory."""
        return explain(Setup.of(self), self.physics)
