"""What each stencil of a step computes, in terms of the physics and of users' hooks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from fluidshard import hooks
from fluidshard.fields import Units
from fluidshard.gas import Gas, components
from fluidshard.grid import AXES
from fluidshard.physics import induction, repair, sources, update
from fluidshard.physics.arrays import Array, vector, where
from fluidshard.physics.equations import Conserved, Physics
from fluidshard.physics.faces import Methods
from fluidshard.physics.reconstruction import constant
from fluidshard.physics.sources import Rates
from fluidshard.stencil.graph import Results

# A cell's width enters as the narrowest over it. Only hooks need the other profiles: the
# coordinates of the centre and of the two faces, -1 in the mirror image behind a wall, and 1 where
# the lower face is outside the box.
PROFILES = ("inverse width", "centre", "lower", "upper", "way", "outside")


class Care(IntEnum):
    NONE = 0  # the result is thrown away if any cell is bad or cold
    ENTROPY = 1  # with entropy for cold cells, and floors for bad ones
    MARKS = 2  # and first-order fluxes around marked cells


class Moment(NamedTuple):
    """The numbers that hooks need."""

    start: Array  # of the step
    dt: Array
    end: Array
    t: Array  # of the stage
    cfl: Array
    physics: Physics  # in physical units
    units: Units
    parameters: Sequence[Array]
    memory: Mapping[str, Mapping[str, Array]]  # by source
    means: Mapping[str, Mapping[str, Array]]


class Scalars(NamedTuple):
    dt: Array  # in the solver's units, as is the physics
    physics: Physics
    moment: Moment | None

    @property
    def size(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self))

    def packed(self) -> Array:
        return jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in jax.tree.leaves(self)])

    def filled(self, values: Array) -> "Scalars":
        """The inverse of `packed`, where `self` holds shapes."""
        shapes, structure = jax.tree.flatten(self)
        ends = np.cumsum([0, *(shape.size for shape in shapes)]).tolist()
        parts = zip(shapes, ends, ends[1:], strict=False)
        leaves = [values[a:b].reshape(s.shape).astype(s.dtype) for s, a, b in parts]
        result: Scalars = jax.tree.unflatten(structure, leaves)
        return result


class Inputs:
    """One call of a stencil's function. `plan` is the `Stencils` that it belongs to.

    The blocks are "previous" and "start" for the gas, "marks" and "seen" for bad cells, and for a
    source `("fields", name)`, and `("rates", name)` if XLA has worked those out. For that
    work, "filled" says which cells hold gas.
    """

    def __init__(
        self, plan: Any, blocks: Mapping[Any, Array], profiles: Sequence[Array], values: Array
    ) -> None:
        self.plan, self.scheme, self.blocks, self.axes = plan, plan.scheme, blocks, plan.scheme.axes
        self.dt, self.physics, self.moment = plan.scalars.filled(values)
        given = iter(profiles)
        self.profiles = {kind: {axis: next(given) for axis in self.axes} for kind in plan.profiles}
        widths = self.profiles["inverse width"].items()
        self.inverse_width = {axis: value.astype(self.scheme.dtype) for axis, value in widths}
        self.previous, self.sources = self.physics.from_fields(blocks["previous"]), dict[str, Any]()
        if self.moment:
            self.grid = self.scheme.hooks.grid
            self.sources, self.sides = self.scheme.hooks.filled(self.moment.parameters)
            self.user = hooks.Translator(
                self.grid, self.moment.units, self.physics, self.previous.rho
            )

    def stage(self, number: int, care: Care) -> Results:
        """The state after a stage. The last also gives the crossing rate and, with care, counts."""
        physics, stages = self.physics, self.scheme.integrator.stages
        stage, last = stages[number], number == len(stages) - 1
        start = self.split(physics.from_fields(self.blocks["start" if number else "previous"]), 0)
        previous = self.previous if number else start
        base = start + (previous - start) * stage.keep if stage.keep else start
        method = constant if stage.first_order else self.scheme.reconstruction
        sweep = update.Sweep(
            Methods(physics, self.plan.riemann, method),
            stage.step * self.dt,
            self.inverse_width,
            self.all_rates(previous),
            final=last or bool(stages[number + 1].keep),
        )
        if care == Care.NONE:
            new, _ = update.advance(base, previous, sweep)
            if not last:
                return Results([physics.to_fields(new)])
            bad, new = repair.drained(new, base), self.split(repair.within_range(new), 1)
            rate, cold = self.health(new).maxima
            return Results([physics.to_fields(new)], [jnp.where(bad | cold, jnp.inf, rate)])

        marked = self.blocks["marks"][0] > 0 if care == Care.MARKS else None
        new, bad, done = repair.advance(base, previous, sweep, marked)
        # In the flags, 1 is a cell that was marked before, and 2 one that is bad in this attempt.
        flags = jnp.where(
            bad, 2, self.blocks["seen"][0] if number else 0 if marked is None else marked
        )
        if sweep.final:  # and -1 is any other whose energy a stage has set from its entropy
            flags = jnp.where(jnp.logical_and(done.entropy_cells, flags == 0), -1, flags)
        sums = [done.floor_mass, done.floor_energy, done.entropy_energy]
        if not last:
            return Results([physics.to_fields(new), [flags]], sums=sums)
        new, before = self.split(new, 1), False if marked is None else marked
        reset = jnp.logical_or(done.entropy_cells, flags < 0)
        sums += [reset, before, flags > 1, (flags > 1) != ((flags > 1) & before)]
        return Results([physics.to_fields(new), [flags]], self.health(new).maxima, sums)

    def health(self, u: Conserved | None = None) -> Results:
        """The crossing rate, infinite where the gas is unphysical; and where the gas is cold."""
        u = self.previous if u is None else u
        gas = update.cell_gas(u, self.physics, self.axes)
        rate = update.crossing_rate(gas, self.physics, self.inverse_width)
        if (limits := sources.total(*(self.limit(name, u) for name in self.sources))) is not None:
            # Rates add, since a step at two limits at once would be unstable.
            rate = rate + self.moment.cfl.astype(rate.dtype) * limits
        rate = jnp.where(repair.physical(gas, rate), rate, jnp.inf)
        return Results(maxima=[rate, repair.cold(update.centred(u, self.axes), self.physics)])

    def seen(self, u: Conserved) -> Gas:
        gas = update.cell_gas(u, self.physics, self.axes)
        if "filled" in self.blocks:
            # XLA works on a block's spare room too, where a user's loop might never end.
            calm = replace(jax.tree.map(jnp.zeros_like, gas), rho=1, p=1)
            gas = where(self.blocks["filled"][0] > 0, gas, calm)
        return self.user.gas(gas, u.B)

    def at(self, name: str | None = None, on: Mapping[int, str] = {}, **changes: Any) -> hooks.At:
        """For a source, if one is named. `on` moves the points along some axes, to a face."""
        grid, moment = self.grid, self.moment

        def coordinate(axis: int) -> Array:
            if axis in self.axes:
                return self.user.shown(self.profiles[on.get(axis, "centre")][axis])
            return jnp.full((1,) * grid.ndim, grid.centers[axis][0] if axis < grid.ndim else 0.0)

        fields = zip(
            self.plan.fields.get(name, ()), self.blocks.get(("fields", name), ()), strict=False
        )
        at = hooks.At(
            x=coordinate(0),
            y=coordinate(1),
            z=coordinate(2),
            t=moment.t,
            dt=moment.dt,
            grid=grid,
            periodic=self.scheme.periodic,
            physics=moment.physics,
            ways={axis: self.user.shown(way) for axis, way in self.profiles["way"].items()},
            memory=moment.memory.get(name, {}),
            fields={key: self.user.shown(field) for key, field in fields},
            means=moment.means.get(name, {}),
        )
        return replace(at, **changes)

    def arrays(self, name: str, which: str, **changes: Any) -> dict[str, Array]:
        """What a source's hook `fields` or `means` gives."""
        with hooks.calling(f"{name}.{which}"):
            given = getattr(self.sources[name], which)(
                self.seen(self.previous), self.at(name, **changes)
            )
            if not isinstance(given, Mapping) or not given:
                raise TypeError(f"{name}.{which} must return a dict of one or more arrays")
            return {key: self.user.on_grid(given[key], key) for key in sorted(given)}

    def rates(self, name: str, u: Conserved, **changes: Any) -> Rates:
        with hooks.calling(f"the source {name}"):
            return self.user.rates(self.sources[name](self.seen(u), self.at(name, **changes)), name)

    def limit(self, name: str, u: Conserved, blank: float = np.nan) -> Array:
        """1 / the longest step that a source allows. `blank` stands for what it may not use."""
        nowhere = jnp.full_like(self.user.shown(u.rho), blank)
        fields = dict.fromkeys(self.plan.fields.get(name, ()), nowhere)
        means = dict.fromkeys(self.plan.means.get(name, ()), blank)
        memory = jax.tree.map(lambda a: jnp.full_like(a, blank), self.moment.memory.get(name, {}))
        unknown = {"fields": fields, "means": means, "memory": memory, "dt": blank}
        return self.rates(name, u, t=self.moment.end, **unknown).dt

    def all_rates(self, u: Conserved) -> Rates:
        each = [
            jax.tree.unflatten(self.plan.through_xla[name], list(self.blocks["rates", name]))
            if name in self.plan.through_xla
            else replace(self.rates(name, u), dt=None)
            for name in self.sources
        ]
        rates = sources.combined(each, self.physics.scalars)
        # Behind a wall, gravity is a mirror image too.
        gravity = [
            g * self.profiles["way"][axis].astype(g.dtype)
            if g is not None and axis in self.axes
            else g
            for axis, g in enumerate(rates.gravity)
        ]
        return replace(rates, gravity=gravity)

    def split(self, u: Conserved, half: int, only: str | None = None) -> Conserved:
        """The first or the second half step of the stiff sources (Strang 1968)."""
        for name, source in list(self.sources.items())[:: -1 if half else 1]:
            if not hooks.hook(source, "split") or only not in (None, name):
                continue
            dt, gas = 0.5 * self.moment.dt, self.seen(u)
            at = self.at(name, t=self.moment.start + half * dt, dt=dt, fields={}, means={})
            with hooks.calling(f"{name}.split"):
                given = source.split(gas, at)
                new = self.user.taken_gas(given, f"{name}.split")
            if given.B is not gas.B and given.B is not None:
                raise ValueError(f"{name}.split cannot change B, which lives on faces; give an emf")
            old = update.cell_gas(u, self.physics, self.axes)
            if all(getattr(given, q) is getattr(gas, q) for q in ("rho", "v", "scalars")):
                if not self.physics.isothermal:
                    u = replace(u, energy=u.energy + (new.p - old.p) / (self.physics.gamma - 1))
                continue
            gain = self.physics.conserved(replace(new, B=old.B)) - self.physics.conserved(old)
            u = replace(replace(u, B=None) + replace(gain, B=None), B=u.B)
        return u

    def side_values(self, axis: int, side: int) -> Results:
        """What a boundary function gives for a cell, to be examined."""
        given = self.sides[axis, side](replace(self.seen(self.previous), faces=None), self.at())
        vectors = (c for name in "vBA" for c in components(getattr(given, name), name))
        values = jax.tree.leaves([given.rho, given.p, given.scalars, *vectors])
        return Results([[self.user.on_grid(value, "each value") for value in values]])

    def boundary(self, axis: int, side: int) -> Results:
        """A user's values for ghosts that hold copies of the last cell.

        The field on the side itself is state, which constrained transport keeps free of divergence.
        """
        who = f"the {('lower', 'upper')[side]} {AXES[axis]} boundary"
        gas, (root, speed) = self.seen(self.previous), self.moment.units

        def call(gas: Gas, on: Mapping[int, str]) -> Any:
            return self.sides[axis, side](replace(gas, faces=None), self.at(on=on))

        def on_face(a: int) -> Array:
            """B + curl A. A function that hands `gas.B` back leaves the faces as they are."""
            here = replace(gas, B=vector(*(gas.faces[i] if i == a else gas.B[i] for i in range(3))))
            b = components(call(here, {a: "lower"}).B, "B")[a]
            for along, other, sign in (
                ((a + 1) % 3, (a + 2) % 3, 1),
                ((a + 2) % 3, (a + 1) % 3, -1),
            ):
                if given.A is not None and along in self.axes:
                    edges = (call(gas, {a: "lower", along: end}).A for end in ("lower", "upper"))
                    low, high = (components(A, "A")[other] for A in edges)
                    b = b + sign * (high - low) / self.grid.spacing[along]
            b = self.user.taken(b, "B", root * speed)
            return (
                jnp.where(self.profiles["outside"][a] > 0, b, self.previous.B[a])
                if a == axis
                else b
            )

        with hooks.calling(who):
            new = self.user.taken_gas(given := call(gas, {}), who)
            if self.physics.magnetic == (given.B is None and given.A is None):
                raise ValueError(f"{who} must give B or A with fs.MHD, and neither with fs.Euler")
            faces = vector(*map(on_face, range(3))) if self.physics.magnetic else None
        centres = None if faces is None else induction.centred(faces, self.axes)
        u = replace(self.physics.conserved(replace(new, B=centres)), B=faces)
        return Results([self.physics.to_fields(u)])
