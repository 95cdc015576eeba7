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
from fluidshard.physics.boundaries import diode, outflow, periodic, reflecting, threaded_wall
from fluidshard.physics.equations import MHD, Conserved, Euler
from fluidshard.physics.integrators import Integrator, Stage, rk2, rk3, vl2
from fluidshard.physics.reconstruction import (
    PLM,
    Characteristic,
    constant,
    minmod,
    monotonized_central,
    plm,
    ppm,
    superbee,
    van_leer,
    weno_z,
)
from fluidshard.physics.riemann import hll, hllc, hlld, rusanov
from fluidshard.physics.sources import Rates, Source
from fluidshard.sources.cooling import Cooling
from fluidshard.sources.diffusion import Conduction, Resistivity, Viscosity
from fluidshard.sources.gravity import Gravity, PointMass, SelfGravity
from fluidshard.sources.turbulence import Turbulence
from fluidshard.state import State
from fluidshard.studies.launch import Slurm
from fluidshard.studies.profile import profile
from fluidshard.studies.projection import Network
from fluidshard.studies.scale import scale
from fluidshard.studies.sizing import fit
from fluidshard.studies.study import Study

__version__ = "0.1.0"
__all__ = [
    "MHD",
    "MPI",
    "PLM",
    "AutoShard",
    "Backend",
    "Characteristic",
    "Conduction",
    "Conserved",
    "Cooling",
    "DamagedFileError",
    "Euler",
    "Every",
    "Gas",
    "Gravity",
    "Grid",
    "Integrator",
    "Layout",
    "MemberError",
    "Model",
    "Network",
    "PointMass",
    "Rates",
    "Resistivity",
    "SelfGravity",
    "ShardMap",
    "Slurm",
    "Snapshots",
    "Source",
    "Stage",
    "State",
    "Statistics",
    "Study",
    "Turbulence",
    "UnphysicalError",
    "Viscosity",
    "constant",
    "diode",
    "ensemble",
    "evolve",
    "fit",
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
    "ppm",
    "problems",
    "profile",
    "reflecting",
    "rk2",
    "rk3",
    "run",
    "rusanov",
    "scale",
    "spectrum",
    "superbee",
    "threaded_wall",
    "van_leer",
    "vl2",
    "weno_z",
]

# Without this, JAX would silently truncate the default precision, and the time, to float32.
_jax.config.update("jax_enable_x64", True)
