"""A distributed finite-volume solver for Euler and MHD flows, written with `jnp.roll`."""

import jax as _jax

from fluidshard import problems
from fluidshard.analysis.distributions import pdf
from fluidshard.analysis.spectra import spectrum
from fluidshard.driver.outputs import Snapshots
from fluidshard.driver.run import run
from fluidshard.driver.schedules import Every
from fluidshard.driver.statistics import Statistics
from fluidshard.ensembles.results import MemberError
from fluidshard.ensembles.run import ensemble
from fluidshard.evolve import evolve
from fluidshard.gas import Gas
from fluidshard.grid import Grid
from fluidshard.health import UnphysicalError
from fluidshard.io.directory import open
from fluidshard.io.plot import plot
from fluidshard.io.reader import DamagedFileError
from fluidshard.model import Model
from fluidshard.parallel import MPI, AutoShard, Backend, ShardMap
from fluidshard.parallel.layout import Layout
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

__version__ = "0.1.0"
__all__ = [
    "MHD",
    "MPI",
    "PLM",
    "AutoShard",
    "Backend",
    "Conserved",
    "DamagedFileError",
    "Euler",
    "Every",
    "Gas",
    "Grid",
    "Integrator",
    "Layout",
    "MemberError",
    "Model",
    "ShardMap",
    "Snapshots",
    "Stage",
    "State",
    "Statistics",
    "UnphysicalError",
    "constant",
    "ensemble",
    "evolve",
    "hll",
    "hllc",
    "hlld",
    "minmod",
    "monotonized_central",
    "open",
    "outflow",
    "pdf",
    "periodic",
    "plm",
    "plot",
    "problems",
    "reflecting",
    "rk2",
    "run",
    "rusanov",
    "spectrum",
    "superbee",
    "van_leer",
    "vl2",
]

# Without this, JAX would silently truncate the default precision, and the time, to float32.
_jax.config.update("jax_enable_x64", True)
