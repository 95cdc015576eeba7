"""A distributed finite-volume solver for Euler and MHD flows, written with `jnp.roll`."""

import jax

from fluidshard.evolve import evolve
from fluidshard.gas import Gas
from fluidshard.grid import Grid
from fluidshard.health import UnphysicalError
from fluidshard.model import Model
from fluidshard.parallel.shard_map import ShardMap
from fluidshard.physics.boundaries import outflow, periodic, reflecting
from fluidshard.physics.equations import MHD, Conserved, Euler
from fluidshard.physics.integrators import Integrator, Stage, rk2, vl2
from fluidshard.physics.reconstruction import (
    PLM,
    constant,
    minmod,
    monotonized_central,
    plm,
    superbee,
    van_leer,
)
from fluidshard.physics.riemann import hll, hllc, hlld, rusanov
from fluidshard.state import State

# Without this, JAX would silently truncate the default precision, and the time, to float32.
jax.config.update("jax_enable_x64", True)
