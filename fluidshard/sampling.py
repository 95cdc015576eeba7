"""Users' initial data, as a function or as whole arrays, sampled on one block.

The result is a `Gas` of float64 arrays of three axes: `rho`, `p` and `v`, which may need to be
broadcast, and for MHD `faces`, which do not. Functions are evaluated one operation at a time, on
purpose: fused by XLA, the last bit of a value would depend on the shape of the block.
"""

import zlib
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fluidshard.domain import Domain
from fluidshard.fields import Box, cell_mean, cut
from fluidshard.gas import Gas, components, require_complete
from fluidshard.grid import AXES, Points
from fluidshard.physics.arrays import Array, namespace
from fluidshard.physics.equations import Physics
from fluidshard.state import traced


class UserSampler:
    """Samples initial data. `single` says whether any of the field came in float32."""

    def __init__(
        self, initial: Callable[[Points], Gas] | Gas, domain: Domain, physics: Physics
    ) -> None:
        if not (isinstance(initial, Gas) or callable(initial)):
            raise TypeError(
                f"initial data are a function, an fs.Gas or a checkpoint, not {type(initial)}"
            )
        self.initial, self.magnetic, self.single = initial, physics.magnetic, False
        self.physics = physics
        self.grid, self.periodic = domain.grid, domain.layout.periodic
        self.divided = domain.layout.count > 1
        if isinstance(initial, Gas) and domain.backend.processes > 1 and not traced(initial):
            arrays = (np.asarray(leaf, float, order="C") for leaf in jax.tree.leaves(initial))
            if len(set(domain.collect([tuple(zlib.crc32(a.data) for a in arrays)]))) > 1:
                raise ValueError(
                    "whole arrays must be the same on every process, but these differ; seed any "
                    "random numbers, or use a function with at.noise(seed)"
                )

    def sample(self, box: Box) -> tuple[Gas, dict[int, Array]]:
        """The gas, and the field on each periodic upper side that `box` touches.

        The latter is what the lower side has, and so what the upper side must have.
        """
        if isinstance(self.initial, Gas):
            gas = self.initial

            def take(values: Any, name: str) -> Array:
                return cut(self._array(values, name, self.grid.shape), box, (0, 0, 0))
        else:
            gas = self._call([2 * np.array(r) + 1 for r in box])
            if self.divided:
                self._require_pointwise(gas, box)

            def take(values: Any, name: str) -> Array:
                return self._array(values, name, [len(r) for r in box])

        if self.magnetic == all(value is None for value in (gas.B, gas.A, gas.faces)):
            raise ValueError(
                "fs.MHD needs a field: give B or A, or B=(0, 0, 0) for none"
                if self.magnetic
                else "the data have a magnetic field, which fs.Euler would ignore; use fs.MHD"
            )
        v = tuple(take(c, f"v{a}") for a, c in zip(AXES, components(gas.v, "v"), strict=True))
        require_complete(gas, self.physics.isothermal, self.physics.scalars)
        rho = take(gas.rho, "rho")
        p = rho * self.physics.sound_speed**2 if self.physics.isothermal else take(gas.p, "p")
        if self.physics.isothermal and gas.p is not None:
            stated = take(gas.p, "p")
            if namespace(stated, p) is np and not np.allclose(stated, p, 1e-5, 0):
                raise ValueError("an isothermal gas has p = rho sound_speed², but this p differs")
        scalars = {name: take(gas.scalars[name], name) for name in self.physics.scalars} or None
        if not self.magnetic:
            return Gas(rho=rho, p=p, v=v, scalars=scalars), {}
        faces, wrapped = [], {}
        for axis, field in enumerate(self._field(gas, box)):
            index = [slice(len(r) + (a == axis and a in self.grid.axes)) for a, r in enumerate(box)]
            faces.append(field[tuple(index)])
            if (
                axis in self.grid.axes
                and self.periodic[axis]
                and self.grid.shape[axis] - 1 in box[axis]
            ):
                index[axis] = slice(-1, None)
                wrapped[axis] = field[tuple(index)]
        return Gas(rho=rho, p=p, v=v, faces=tuple(faces), scalars=scalars), wrapped

    def _field(self, gas: Gas, box: Box) -> list[Array]:
        """B + curl A on the faces of `_indices`."""
        axes, shape = self.grid.axes, [len(i) for i in self._indices(box, ())]
        if gas.faces is not None and not isinstance(self.initial, Gas):
            raise ValueError("a function gives the field as B or A; faces is for whole arrays")
        name = "B" if gas.faces is None else "faces"
        field = [self._staggered(gas, name, axis, {axis}, box) for axis in range(3)]
        if gas.faces is not None and gas.B is not None:
            self._require_agreement(gas, field, box)
        for axis in range(3) if gas.A is not None else ():
            s, t = (axis + 1) % 3, (axis + 2) % 3
            potential = self._staggered(gas, "A", axis, {s, t}, box)
            xp = namespace(potential)
            for component, along, sign in ((s, t, 1), (t, s, -1)):
                if along in axes and potential.shape[along] > 1:
                    slope = (xp.roll(potential, -1, along) - potential) / self.grid.spacing[along]
                    field[component] = field[component] + sign * slope
        return [namespace(b).broadcast_to(b, shape) for b in field]

    def _indices(self, box: Box, on_faces: Collection[int]) -> list[np.ndarray]:
        """Along each axis: a block's faces and then face 0, or its cells with the last repeated.

        All have one shape, so that JAX compiles each operation of a user's function only once.
        """
        return [
            np.array(r)
            if axis not in self.grid.axes
            else np.r_[r.start : r.stop + 1, 0]
            if axis in on_faces
            else np.r_[r.start : r.stop, [r.stop - 1] * 2]
            for axis, r in enumerate(box)
        ]

    def _staggered(self, gas: Gas, name: str, axis: int, on_faces: set[int], box: Box) -> Array:
        """One component of a vector at points that lie on the faces of some axes."""
        on_faces, label = on_faces & set(self.grid.axes), f"{name}[{axis}]"
        indices, values = self._indices(box, on_faces), components(getattr(gas, name), name)[axis]
        if isinstance(self.initial, Gas):
            values = self._whole_staggered(values, name, axis, on_faces)
            for a, index in enumerate(indices):
                values = values.take(index, a) if values.shape[a] > 1 else values
            return values
        if np.ndim(values):
            gas = self._call([2 * index + (a not in on_faces) for a, index in enumerate(indices)])
            values = components(getattr(gas, name), name)[axis]
        return self._array(values, label, [len(index) for index in indices], field=True)

    def _whole_staggered(self, values: Any, name: str, axis: int, on_faces: set[int]) -> Array:
        cells, label = self.grid.shape, f"{name}[{axis}]"
        given = np.shape(values) + (1,) * 3
        if name == "B":  # at cell centres
            values = self._array(values, label, cells, field=True)
            if not on_faces or values.shape[axis] == 1:
                return values
            ends = [(1, 1) if a == axis else (0, 0) for a in range(3)]
            padded = namespace(values).pad(values, ends, "wrap" if self.periodic[axis] else "edge")
            return cell_mean(padded, axis)
        # A periodic axis may leave out its last face, and an axis of one cell may have two.
        staggered = {axis} if name == "faces" else set(range(3)) - {axis}
        shape = [
            n + (a in staggered and a < self.grid.ndim and not (self.periodic[a] and given[a] == n))
            for a, n in enumerate(cells)
        ]
        values = self._array(values, label, shape, field=True)
        short = [(0, int(a in on_faces and values.shape[a] == cells[a])) for a in range(3)]
        return namespace(values).pad(values, short, "wrap") if np.any(short) else values

    def _require_agreement(self, gas: Gas, field: Sequence[Array], box: Box) -> None:
        for axis, (given, faces) in enumerate(zip(components(gas.B, "B"), field, strict=True)):
            given = cut(self._array(given, f"B[{axis}]", self.grid.shape), box, (0, 0, 0))
            mean = cell_mean(faces, axis) if faces.shape[axis] > 1 else faces
            mean = mean[tuple(slice(len(r)) for r in box)]
            if namespace(given, mean) is np and abs(given - mean).max() > 1e-6 * abs(faces).max():
                raise ValueError(
                    "B is not the mean of faces; set the one that you do not mean to None"
                )

    def _require_pointwise(self, gas: Gas, box: Box) -> None:
        """Refuse a function whose values change with the set of points that it is given."""
        for pick in (lambda n: slice(0, n, 2), lambda n: slice(0, n // 3 + 1)):
            index = tuple(pick(len(r)) for r in box)
            again = self._call([2 * np.array(r[i]) + 1 for r, i in zip(box, index, strict=True)])
            for all_, some in zip(*map(jax.tree.leaves, (gas, again)), strict=True):
                if traced((all_, some)):
                    continue
                wanted = np.asarray(all_, float)
                wanted = wanted[..., *index[: min(wanted.ndim, self.grid.ndim)]]
                scale = 1e-6 * np.nanmax(abs(wanted), initial=0)
                if wanted.shape != np.shape(some) or not np.allclose(some, wanted, 0, scale, True):
                    raise ValueError(
                        "the initial function is called block by block, so each value must depend "
                        "only on its own point, but this one's do not. Replace sums and means by "
                        "formulas and random numbers by at.noise(seed), or pass whole arrays"
                    )

    def _call(self, half_cells: Sequence[np.ndarray]) -> Gas:
        assert callable(self.initial)
        with np.errstate(all="ignore"):
            gas = self.initial(Points(self.grid, half_cells, self.periodic))
        if not isinstance(gas, Gas):
            raise TypeError(f"the initial function must return an fs.Gas, not {type(gas).__name__}")
        return gas

    def _array(self, values: Any, name: str, shape: Sequence[int], field: bool = False) -> Array:
        """`values` as a float64 array of three axes that broadcasts to `shape`."""
        array, wanted = (
            (jnp if traced(values) else np).asarray(values),
            tuple(shape[: self.grid.ndim]),
        )
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{name} must be real numbers, not {values!r:.60}")
        if array.ndim and (
            array.ndim != len(wanted)
            or any(n not in (1, m) for n, m in zip(array.shape, wanted, strict=True))
        ):
            raise ValueError(
                f"{name} has shape {array.shape}; it must be a number, or fit {wanted}"
            )
        self.single |= field and array.dtype == np.float32
        return array.astype(float, copy=False).reshape(array.shape + (1,) * (3 - array.ndim))
