"""The state of a simulation, and ways to look at it."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from fluidshard.domain import Domain, Setup
from fluidshard.fields import Units, cut, for_users, gas_of, scaled, slices, squeezed
from fluidshard.gas import Gas
from fluidshard.grid import Grid
from fluidshard.host import HostState
from fluidshard.physics.arrays import Array, T, namespace
from fluidshard.physics.equations import Field, Physics
from fluidshard.physics.repair import Repairs


class Piece(NamedTuple):
    """The gas in one block. `where` picks the same cells from an array of the whole grid."""

    where: tuple[slice, ...]
    gas: Gas


def _per_member(getter: Callable[[Any], Array]) -> Any:
    """A property that also serves a batch of states, as `jax.vmap` returns."""

    @functools.wraps(getter)
    def get(state: Any) -> Array:
        return jax.vmap(get)(state) if np.ndim(state.time) else getter(state)

    return property(get)


class State(eqx.Module):
    """The gas at one time. Arrays are `[x, y, z]`, and vectors have a first axis of three."""

    fields: dict[str, jax.Array]  # conserved quantities in `units`, as distributed arrays
    time: jax.Array
    step: jax.Array
    units: Units
    physics: Physics
    domain: Domain = eqx.field(static=True)
    repairs: Repairs = Repairs(*np.array(Repairs()))
    memory: dict[str, dict[str, Array]] = eqx.field(default_factory=dict)  # by source

    @property
    def grid(self) -> Grid:
        return self.domain.grid

    @property
    def dtype(self) -> np.dtype:
        return self.fields["rho"].dtype

    @_per_member
    def rho(self) -> Array:
        """Density."""
        stored = self._whole(self.physics.fields[0])
        return squeezed(scaled(stored, self.units.root_density, 2), self.grid)

    @_per_member
    def v(self) -> Array:
        """Velocity."""
        return squeezed(self._whole_gas().v, self.grid)

    @_per_member
    def p(self) -> Array:
        """Gas pressure."""
        return squeezed(self._whole_gas().p, self.grid)

    @_per_member
    def B(self) -> Array:
        """The magnetic field at cell centres; None for Euler."""
        return squeezed(self._whole_gas().B, self.grid) if self.physics.magnetic else None

    @_per_member
    def scalars(self) -> dict[str, Array]:
        """The mass fractions of the passive scalars, by name."""
        return {n: squeezed(q, self.grid) for n, q in (self._whole_gas().scalars or {}).items()}

    def gather(self) -> Gas:
        """The whole grid as NumPy arrays, on every process. All processes must call it."""
        self._require_single()
        fields = [self._gathered(field) for field in self.physics.fields]
        gas = gas_of(fields, *on_host((self.physics, self.units)), self.grid.axes)
        return for_users(gas, self.grid)

    def local(self) -> list[Piece]:
        """The blocks that this process holds, as NumPy arrays. Nothing is sent."""
        host, grid = self.host(), self.grid
        return [
            Piece(slices(box[: grid.ndim]), for_users(host.gas(box), grid)) for box in host.boxes
        ]

    def totals(self) -> dict[str, float]:
        """Volume integrals of mass, each component of momentum, energy and each scalar's mass."""
        return self.host().totals()

    def div_B(self) -> float:
        """The largest |div B| times the narrowest cell width, over the largest |B| on a face."""
        return self.host().div_B()

    def __repr__(self) -> str:
        if not isinstance(self.fields.get("rho"), jax.Array) or isinstance(
            self.time, jax.core.Tracer
        ):
            return super().__repr__()
        name = type(self.physics).__name__
        return f"State({name}, cells={self.grid.cells}, time={self.time}, step={self.step})"

    # The rest is for the package's own use.

    def host(self, pieces: Iterable[Sequence[Any]] | None = None) -> HostState:
        """This process's part, from its own fields or from `pieces`: the like, block by block."""
        domain, layout, fields = self.domain, self.domain.layout, self.physics.fields
        self._require_single()
        if pieces is None:
            pieces = zip(
                *(domain.backend.pieces(layout, self.fields[f.name]) for f in fields), strict=True
            )
        blocks = {
            layout.box(block): [
                layout.trim(block, np.asarray(array), domain.extra(field))
                for field, array in zip(fields, arrays, strict=True)
            ]
            for block, arrays in zip(domain.blocks, pieces, strict=True)
            if all(layout.box(block))
        }
        bare = on_host(dataclasses.replace(self, fields={}))
        when = float(bare.time), int(bare.step)
        return HostState(domain, bare.physics, bare.units, *when, blocks, bare.repairs, bare.memory)

    def moved_to(self, setup: Setup) -> "State":
        """This state on a model's blocks; an error if the model is for another kind of state."""
        domain, scheme = setup.domain, setup.scheme
        for what, mine, wanted in (
            ("grid", self.grid, domain.grid),
            ("fields", [f.name for f in self.physics.fields], [f.name for f in scheme.fields]),
            ("dtype", self.dtype.name, scheme.dtype),
            ("periodic axes", self.domain.layout.periodic, domain.layout.periodic),
            *[("walls at", sorted(self.domain.walls), sorted(domain.walls))]
            * self.physics.magnetic,
        ):
            if mine != wanted:
                raise ValueError(
                    f"the state has {what} {mine}, but the model has {wanted}; make the state "
                    "with this model, as in model.state(state.gather())"
                )
        if (domain.backend, domain.layout) == (self.domain.backend, self.domain.layout):
            return dataclasses.replace(self, domain=domain)
        if len(self.domain.blocks) < self.domain.layout.count:
            raise ValueError("the state is spread over processes in another way than the model")
        fields = {}
        for field in scheme.fields:
            whole, extra = on_host(self._whole(field)), domain.extra(field)
            pieces = [cut(whole, domain.layout.box(block), extra) for block in domain.blocks]
            fields[field.name] = distribute(domain, field, pieces)
        bare = on_host(dataclasses.replace(self, fields={}))
        return dataclasses.replace(bare, fields=fields, domain=domain)

    def _require_single(self) -> None:
        if np.ndim(self.time):
            raise ValueError(
                "this is a batch of states; pick one by jax.tree.map(lambda a: a[i], _)"
            )

    def _whole(self, field: Field) -> jax.Array:
        layout = self.domain.layout
        if len(self.domain.blocks) < layout.count:
            raise RuntimeError(
                "this process holds only a part of the grid; call state.gather() on every process "
                "for the whole, or state.local() for the part"
            )
        whole: jax.Array = self.fields[field.name]
        if (layout.count, layout.capacity) != (1, layout.cells):
            whole = _joined(whole, layout, self.domain.extra(field))
        return whole

    def _whole_gas(self) -> Gas:
        fields = [self._whole(field) for field in self.physics.fields]
        return gas_of(fields, self.physics, self.units, self.grid.axes)

    def _gathered(self, field: Field) -> np.ndarray:
        domain = self.domain
        mine = map(np.asarray, domain.backend.pieces(domain.layout, self.fields[field.name]))
        pieces: dict[int, np.ndarray] = {}
        for each in domain.backend.share(dict(zip(domain.blocks, mine, strict=True))):
            pieces |= each
        whole: np.ndarray = domain.layout.join(
            [pieces[b] for b in sorted(pieces)], domain.extra(field), np
        )
        return whole


def traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def on_host(tree: T) -> T:
    """With NumPy's arrays in place of JAX's, except for those that are being traced."""
    result: T = jax.tree.map(lambda x: x if traced(x) else np.asarray(x), tree)
    return result


@functools.partial(jax.jit, static_argnums=(1, 2))
def _joined(array: jax.Array, layout: Any, extra: tuple[int, ...]) -> Any:
    return layout.join(jnp.split(array, layout.count), extra, jnp)


def distribute(domain: Domain, field: Field, pieces: Sequence[Array]) -> jax.Array:
    """A distributed array from the parts of this process's blocks, padded to one size."""
    shape = domain.stored_shape(field)
    padded = [
        a
        if a.shape == shape
        else namespace(a).pad(a, [(0, n) for n in np.subtract(shape, a.shape)])
        for a in pieces
    ]
    return domain.backend.assemble(domain.layout, padded)


def at_time(fields: dict[str, jax.Array], time: Any, step: Any, *rest: Any) -> State:
    return State(fields, jnp.asarray(np.float64(time)), jnp.asarray(np.int64(step)), *rest)
