"""The state of a simulation, and ways to look at it."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from fluidshard.domain import Domain, Setup
from fluidshard.gas import Gas
from fluidshard.grid import Grid
from fluidshard.physics.arrays import Array, T, namespace
from fluidshard.physics.equations import Field, Physics


class Units(NamedTuple):
    """The powers of two that stored fields are measured in.

    They keep products within float32's range in any system of units, and change no bit.
    """

    root_density: Array
    speed: Array

    def of(self, field: Field) -> Array:
        factors = [self.root_density] * round(2 * field.density) + [self.speed] * field.speed
        return math.prod(factors)


class Piece(NamedTuple):
    """The gas in one block. `where` picks the same cells from an array of the whole grid."""

    where: tuple[slice, ...]
    gas: Gas


class State(eqx.Module):
    """The gas at one time. Arrays are `[x, y, z]`, and vectors have a first axis of three."""

    fields: dict[str, jax.Array]  # conserved quantities in `units`, as distributed arrays
    time: jax.Array
    step: jax.Array
    units: Units
    physics: Physics
    domain: Domain = eqx.field(static=True)

    @property
    def grid(self) -> Grid:
        return self.domain.grid

    @property
    def dtype(self) -> np.dtype:
        return self.fields["rho"].dtype

    @property
    def rho(self) -> jax.Array:
        """Density."""
        return self._squeezed(
            _scaled(self._whole(self.physics.fields[0]), self.units.root_density, 2)
        )

    @property
    def v(self) -> jax.Array:
        """Velocity."""
        return self._squeezed(self._whole_gas().v)

    @property
    def p(self) -> jax.Array:
        """Gas pressure."""
        return self._squeezed(self._whole_gas().p)

    @property
    def B(self) -> jax.Array | None:
        """The magnetic field at cell centres; None for Euler."""
        return self._squeezed(self._whole_gas().B) if self.physics.magnetic else None

    def gather(self) -> Gas:
        """The whole grid as NumPy arrays, on every process. All processes must call it."""
        fields = [self._gathered(field) for field in self.physics.fields]
        return self._on_grid_axes(
            _gas(fields, *on_host((self.physics, self.units)), self.grid.axes)
        )

    def local(self) -> list[Piece]:
        """The blocks that this process holds, as NumPy arrays. Nothing is sent."""
        return [
            Piece(
                tuple(slice(r.start, r.stop) for r in box[: self.grid.ndim]),
                self._on_grid_axes(gas),
            )
            for box, gas in self.host_blocks()
        ]

    def totals(self) -> dict[str, float]:
        """Volume integrals of mass, each component of momentum, and energy."""
        fields = [field for field in self.physics.fields if not field.on_faces]
        sums = [[a.sum(dtype=float) for a in arrays] for _, arrays in self.host_fields(fields)]
        rows = [row for each in self.domain.backend.share(sums) for row in each]
        volume, units = math.prod(self.grid.spacing), on_host(self.units)
        return {
            "mass" if field.name == "rho" else field.name: math.fsum(column)
            * volume
            * float(units.of(field))
            for field, column in zip(fields, zip(*rows, strict=True), strict=True)
        }

    def div_B(self) -> float:
        """The largest |div B| times the narrowest cell width, over the largest |B| on a face."""
        peaks = [(0.0, 0.0)]
        if fields := [field for field in self.physics.fields if field.on_faces]:
            for _, faces in self.host_fields(fields):
                divergence = abs(scaled_divergence(faces, self.grid)).max()
                peaks.append((divergence, max(abs(b).max() for b in faces)))
        divergence, strength = np.concatenate(self.domain.backend.share(peaks)).max(0)
        return float(divergence / strength) if strength else 0.0

    def __repr__(self) -> str:
        if not isinstance(self.fields.get("rho"), jax.Array) or isinstance(
            self.time, jax.core.Tracer
        ):
            return super().__repr__()
        name = type(self.physics).__name__
        return f"State({name}, cells={self.grid.cells}, time={self.time}, step={self.step})"

    # The rest is for the package's own use.

    def host_fields(self, fields: Sequence[Field]) -> Iterator[tuple[tuple[range, ...], list[Any]]]:
        """Each block of this process: its cells, and its stored fields as NumPy arrays."""
        domain, layout = self.domain, self.domain.layout
        pieces = [domain.backend.pieces(layout, self.fields[field.name]) for field in fields]
        for block, *arrays in zip(domain.blocks, *pieces, strict=True):
            if all(layout.box(block)):
                pairs = zip(arrays, map(domain.extra, fields), strict=True)
                yield layout.box(block), [layout.trim(block, np.asarray(a), e) for a, e in pairs]

    def host_blocks(self) -> Iterator[tuple[tuple[range, ...], Gas]]:
        for box, fields in self.host_fields(self.physics.fields):
            yield box, _gas(fields, *on_host((self.physics, self.units)), self.grid.axes)

    def moved_to(self, setup: Setup) -> "State":
        """This state on a model's blocks; an error if the model is for another kind of state."""
        domain, scheme = setup.domain, setup.scheme
        for what, mine, wanted in (
            ("grid", self.grid, domain.grid),
            ("fields", [f.name for f in self.physics.fields], [f.name for f in scheme.fields]),
            ("dtype", self.dtype.name, scheme.dtype),
            ("periodic axes", self.domain.layout.periodic, domain.layout.periodic),
        ):
            if mine != wanted:
                raise ValueError(
                    f"the state has {what} {mine}, but the model has {wanted}; make the state "
                    "with this model, as in model.state(state.gather())"
                )
        if domain == self.domain:
            return self
        if len(self.domain.blocks) < self.domain.layout.count:
            raise ValueError("the state is spread over processes in another way than the model")
        fields = {}
        for field in scheme.fields:
            whole, extra = on_host(self._whole(field)), domain.extra(field)
            pieces = [cut(whole, domain.layout.box(block), extra) for block in domain.blocks]
            fields[field.name] = distribute(domain, field, pieces)
        time, step, units = on_host((self.time, self.step, self.units))
        return State(fields, time, step, units, self.physics, domain)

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
        return _gas(fields, self.physics, self.units, self.grid.axes)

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

    def _squeezed(self, array: Any) -> Any:
        return array.reshape(array.shape[: array.ndim - 3 + self.grid.ndim])

    def _on_grid_axes(self, gas: Gas) -> Gas:
        if gas.faces is not None:
            # An axis of one cell has one stored face, but two to the user.
            flat = [a < self.grid.ndim and a not in self.grid.axes for a in range(3)]
            faces = tuple(b.repeat(2, a) if flat[a] else b for a, b in enumerate(gas.faces))
            gas = dataclasses.replace(gas, faces=faces)
        result: Gas = jax.tree.map(self._squeezed, gas)
        return result


def on_host(tree: T) -> T:
    """With NumPy's arrays in place of JAX's, except for those that are being traced."""
    traced = jax.core.Tracer
    result: T = jax.tree.map(lambda x: x if isinstance(x, traced) else np.asarray(x), tree)
    return result


@functools.partial(jax.jit, static_argnums=(1, 2))
def _joined(array: jax.Array, layout: Any, extra: tuple[int, ...]) -> Any:
    return layout.join(jnp.split(array, layout.count), extra, jnp)


def _scaled(array: Array, unit: Array, times: int = 1) -> Array:
    for _ in range(times):
        array = array * unit.astype(array.dtype)
    return array


def _gas(fields: Sequence[Array], physics: Physics, units: Units, axes: Sequence[int]) -> Gas:
    """Stored fields as physical values, one operation at a time so that no bit is in doubt."""
    physics = jax.tree.map(lambda number: number.astype(fields[0].dtype), physics)
    pairs = list(zip(physics.fields, fields, strict=True))
    centred = [cell_mean(a, f.component) if any(f.extra(axes)) else a for f, a in pairs]
    gas, root_pressure = physics.primitive(physics.from_fields(centred)), math.prod(units)
    return Gas(
        rho=_scaled(gas.rho, units.root_density, 2),
        v=_scaled(gas.v, units.speed),
        p=_scaled(gas.p, root_pressure, 2),
        B=_scaled(gas.B, root_pressure) if physics.magnetic else None,
        faces=tuple(_scaled(a, root_pressure) for f, a in pairs if f.on_faces) or None,
    )


def lower_and_upper(faces: Array, axis: int) -> tuple[Array, Array]:
    """Values on the two faces of each cell, from an array that is one longer than the cells."""
    before = (slice(None),) * axis
    return faces[*before, :-1], faces[*before, 1:]


def cell_mean(faces: Array, axis: Any) -> Array:
    lower, upper = lower_and_upper(faces, axis)
    return 0.5 * (lower + upper)


def scaled_divergence(faces: Mapping[int, Array] | Sequence[Array], grid: Grid) -> Array:
    """div B times the narrowest width of a cell."""
    narrowest = min(grid.spacing[axis] for axis in grid.axes)
    xp = namespace(*(faces[axis] for axis in grid.axes))
    return sum(xp.diff(faces[a], axis=a) * (narrowest / grid.spacing[a]) for a in grid.axes)


def cut(whole: Array, box: Sequence[range], extra: Sequence[int]) -> Array:
    """A block's part of an array of the whole grid. Axes of length one broadcast, and stay."""
    sizes = zip(box, extra, whole.shape, strict=True)
    return whole[tuple(slice(r.start, r.stop + e) if n > 1 else slice(None) for r, e, n in sizes)]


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
