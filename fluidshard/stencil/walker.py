"""Interprets a jaxpr as a graph.

The function was traced on arrays whose three grid axes have telltale lengths. Each traced array
is mirrored by a small array of references into the graph, of length one along the grid axes, so
that stacking and indexing components are done here, once, with NumPy.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from fluidshard.stencil.arithmetic import DOUBLE, OPERATIONS
from fluidshard.stencil.graph import EVERY_AXIS, HERE, Graph, Node, Ref

PROBE = (10007, 10009, 10037)
_LONGEST_UNROLLED = 64
_MOST_PRODUCTS = 600  # in a matrix product, per cell
_IDENTITIES = {"copy", "copy_p", "optimization_barrier", "name", "real"}
_OWN_RULES = {"custom_jvp_call", "custom_vjp_call"}
_CALLS = {"jit", "closed_call", "checkpoint", "remat2", *_OWN_RULES}
_REDUCTIONS = {f"reduce_{op}": op for op in ("max", "min", "and", "or")} | {
    "reduce_sum": "add",
    "reduce_prod": "mul",
}
_MOVES: dict[str, Callable[..., Any]] = {
    "squeeze": lambda x, p: np.squeeze(x[0], tuple(p["dimensions"])),
    "transpose": lambda x, p: np.transpose(x[0], p["permutation"]),
    "stack": lambda x, p: np.stack(x, p["axis"]),
    "unstack": lambda x, p: list(np.moveaxis(x[0], p["axis"], 0)),
    "rev": lambda x, p: np.flip(x[0], tuple(p["dimensions"])),
    "split": lambda x, p: np.split(x[0], np.cumsum(p["sizes"])[:-1], p["axis"]),
}
_ALONG_AXES = {"rev", "split", "unstack", "sort", "argmax", "argmin", "cumsum", "cumprod"}
_ALONG_AXES |= {"cummax", "cummin", *_REDUCTIONS}
_ELEMENTWISE = {"lgamma", "digamma", "polygamma", "erf_inv", "igamma", "igammac", "nextafter"}
_ELEMENTWISE |= {"bessel_i0e", "bessel_i1e", "round", "rem", "zeta", "bitcast_convert_type"}
_ELEMENTWISE |= {"integer_pow", *OPERATIONS}


class NotLocalError(ValueError):
    """A function reads other cells by some means other than a static `jnp.roll`."""

    def __init__(self, primitive: str) -> None:
        self.primitive = primitive
        super().__init__(
            f"`{primitive}` may read cells anywhere on the grid, so it would give another answer "
            "on each block; use pointwise operations, and `jnp.roll` by a fixed distance"
        )


class _Piece(NamedTuple):
    """A slice along a grid axis: only good as half of a roll."""

    refs: np.ndarray
    start: int
    stop: int


def _small(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(1 if n in PROBE else n for n in shape)


def _grid_axes(variable: Any) -> list[int]:
    return [n for n in variable.aval.shape if n in PROBE]


def _sums_over_the_grid(product: Any) -> bool:
    summed = product.params["dimension_numbers"][0][0]
    return any(product.invars[0].aval.shape[d] in PROBE for d in summed)


def _is_jaxs(body: Any) -> bool:
    """JAX's own rules give the true derivative, as the graph does. A user's may mean another."""
    source = getattr(body, "jaxpr", body).debug_info.func_filename or ""
    return source.startswith(jax.__path__[0])


def whole(value: Any) -> np.ndarray:
    if isinstance(value, _Piece):
        raise NotLocalError("slice")
    return np.asarray(value)


class Walker:
    """Interprets a jaxpr on arrays of indices into `refs`."""

    def __init__(self, scalars: int = 0) -> None:
        self.graph, self.scalars, self.tables = Graph(), scalars, list[float]()
        self.refs: list[Ref] = []

    def number(self, refs: Sequence[Ref]) -> np.ndarray:
        self.refs += refs
        return np.arange(len(self.refs) - len(refs), len(self.refs))

    def each(self, function: Callable[..., Ref], *arrays: np.ndarray) -> np.ndarray:
        together = np.broadcast(*arrays)
        refs = [function(*(self.refs[i] for i in ids)) for ids in together]
        return self.number(refs).reshape(together.shape)

    def apply(self, op: str, dtype: np.dtype, *arrays: np.ndarray) -> np.ndarray:
        return self.each(functools.partial(self.graph.apply, op, dtype), *arrays)

    def constant(self, value: Any, dtype: np.dtype) -> np.ndarray:
        if isinstance(value, jax.core.Tracer):
            raise TypeError(
                "a method, source or boundary cannot close over a traced value; "
                "hold it in an equinox module"
            )
        value = np.asarray(value)
        if value.shape != _small(value.shape):
            raise NotLocalError("an array of the grid's shape")
        return self.number([self.graph.constant(v, dtype) for v in value.flat]).reshape(value.shape)

    def known(self, array: np.ndarray) -> np.ndarray | None:
        values = [self.graph.known(self.refs[i]) for i in array.flat]
        return None if None in values else np.reshape(values, array.shape)

    def walk(self, closed: Any, inputs: Sequence[Any]) -> list[Any]:
        jaxpr = getattr(closed, "jaxpr", closed)
        values = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, value in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            values[variable] = self.constant(value, variable.aval.dtype)

        def read(v: Any) -> Any:
            aval = v.aval
            return self.constant(v.val, aval.dtype) if isinstance(v, Literal) else values[v]

        for eqn in jaxpr.eqns:
            results = self.equation(eqn, [read(v) for v in eqn.invars])
            results = results if eqn.primitive.multiple_results else [results]
            values.update(zip(eqn.outvars, results, strict=True))
        return [read(v) for v in jaxpr.outvars]

    def equation(self, eqn: Any, args: list[Any]) -> Any:
        name, params = eqn.primitive.name, eqn.params
        if name in _OWN_RULES and not _is_jaxs(params["call_jaxpr"]):
            return self.opaque(eqn, [whole(arg) for arg in args])
        if name in _CALLS:
            return self.walk(params["jaxpr" if "jaxpr" in params else "call_jaxpr"], args)
        if name == "call_hi_primitive":  # as in `searchsorted`
            shapes = [jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in eqn.invars]
            call = jax.tree.unflatten(params["_prim"].in_tree, shapes)
            return self.walk(jax.make_jaxpr(params["_prim"].expand)(*call), args)
        if name == "concatenate":
            return self.concatenate(eqn, args)
        args = [whole(arg) for arg in args]
        if name == "slice":
            return self.slice(eqn, *args)
        if name in _IDENTITIES:
            return args if eqn.primitive.multiple_results else args[0]
        if any(n > min(PROBE) // 2 for v in eqn.outvars for n in _small(v.aval.shape)):
            raise NotLocalError(name)
        if name in _ALONG_AXES:
            key = next(k for k in ("axes", "axis", "dimensions", "dimension") if k in params)
            if any(eqn.invars[0].aval.shape[d] in PROBE for d in np.ravel(params[key]).tolist()):
                raise NotLocalError(name)
        if name in _MOVES:
            return _MOVES[name](args, params)
        if name in _REDUCTIONS:
            dtype = eqn.outvars[0].aval.dtype
            return self.reduce(_REDUCTIONS[name], dtype, args[0], params["axes"])
        rule = getattr(self, "_" + name.replace("-", "_"), self.pointwise)
        result = rule(eqn, *args)
        return self.opaque(eqn, args) if result is None else result

    def slice(self, eqn: Any, array: np.ndarray) -> Any:
        steps = eqn.params["strides"] or [1] * array.ndim
        bounds = zip(eqn.params["start_indices"], eqn.params["limit_indices"], steps, strict=True)
        index, cuts = [], []
        for n, (start, stop, step) in zip(eqn.invars[0].aval.shape, bounds, strict=True):
            index.append(slice(None) if n in PROBE else slice(start, stop, step))
            if n in PROBE and (start, stop, step) != (0, n, 1):
                cuts.append((start, stop, step))
        if len(cuts) > 1 or (cuts and cuts[0][2] != 1):
            raise NotLocalError("slice")
        return _Piece(array[tuple(index)], *cuts[0][:2]) if cuts else array[tuple(index)]

    def concatenate(self, eqn: Any, args: list[Any]) -> np.ndarray:
        dimension = eqn.params["dimension"]
        args = [a for a, v in zip(args, eqn.invars, strict=True) if v.aval.shape[dimension]] or args
        n = eqn.outvars[0].aval.shape[dimension]
        if n < min(PROBE) or len(args) == 1:
            return np.concatenate([whole(arg) for arg in args], dimension)
        if n in PROBE and len(args) == 2 and all(isinstance(arg, _Piece) for arg in args):
            tail, head = args
            if (tail.stop, head.start) == (n, 0) and np.array_equal(tail.refs, head.refs):
                cells = tail.start if tail.start < n // 2 else tail.start - n
                return self.each(lambda r: self.graph.shift(r, PROBE.index(n), cells), tail.refs)
        raise NotLocalError("concatenate")

    def reduce(self, op: str, dtype: np.dtype, array: np.ndarray, axes: Sequence[int]) -> Any:
        for axis in sorted(axes, reverse=True):
            terms = np.moveaxis(array, axis, 0)
            array = functools.reduce(functools.partial(self.apply, op, dtype), terms)
        return array

    def pointwise(self, eqn: Any, *args: np.ndarray) -> np.ndarray | None:
        # The total order of a search differs from the usual one only for NaN and -0.
        name, dtype = eqn.primitive.name.removesuffix("_to"), eqn.outvars[0].aval.dtype
        if name == "div" and dtype.kind == "u" and np.all(self.known(args[1]) == 2):
            return self.apply("shift_right_logical", dtype, args[0], self.constant(1, dtype))
        if name not in OPERATIONS or (name == "select_n" and eqn.invars[0].aval.dtype != bool):
            return None
        kind = getattr(eqn.invars[-1].aval.dtype, "kind", "?")  # a random key has none
        if kind not in OPERATIONS[name]:
            return None
        return self.apply(name, dtype, *args)

    def lookup(self, eqn: Any, table: np.ndarray, indices: np.ndarray) -> np.ndarray | None:
        """Entries of a table that is constant, or is a run of the scalars."""
        aval, nodes = eqn.outvars[0].aval, [self.graph.nodes[self.refs[i].node] for i in table]
        if _grid_axes(eqn.invars[0]):
            return None
        if (values := self.known(table)) is not None:
            first = self.scalars + len(self.tables)
            self.tables += values.astype(float).tolist()
        else:
            first = nodes[0].payload if nodes[0].op == "scalar" else 0
            if any((n.op, n.payload) != ("scalar", first + i) for i, n in enumerate(nodes)):
                return None
        entries = range(first, first + len(table))
        found = self.each(
            functools.partial(self.graph.apply, "lookup", DOUBLE, payload=entries),
            self.apply("convert_element_type", np.dtype(np.int64), indices),
        )
        return self.apply("convert_element_type", aval.dtype, found).reshape(_small(aval.shape))

    def opaque(self, eqn: Any, args: Sequence[np.ndarray]) -> Any:
        """Stand-ins that depend on every operand, for what is local but has no node."""
        name = eqn.primitive.name
        on_grid = any(map(_grid_axes, [*eqn.invars, *eqn.outvars]))
        if on_grid and not (
            name in _ELEMENTWISE | _ALONG_AXES | {"while", "scan", *_OWN_RULES}
            or (name == "gather" and not _grid_axes(eqn.invars[0]) and _grid_axes(eqn.invars[1]))
            or (name == "dot_general" and not _sums_over_the_grid(eqn))
        ):
            raise NotLocalError(name)
        for body in (
            (value for key, value in eqn.params.items() if key.endswith("jaxpr")) if on_grid else ()
        ):
            _require_pointwise(body, name)
        operands = sorted({self.refs[i] for arg in args for i in np.unique(arg)})
        results = [
            np.broadcast_to(
                self.number([self.graph.apply("opaque", v.aval.dtype, *operands, payload=name)])[0],
                _small(v.aval.shape),
            )
            for v in eqn.outvars
        ]
        return results if eqn.primitive.multiple_results else results[0]

    # Each rule below is named after its primitive, and gives None for a form that it cannot see
    # through.

    def _broadcast_in_dim(self, eqn: Any, array: np.ndarray) -> np.ndarray:
        sizes = dict(zip(eqn.params["broadcast_dimensions"], array.shape, strict=True))
        shape = _small(eqn.outvars[0].aval.shape)
        return np.broadcast_to(array.reshape([sizes.get(d, 1) for d in range(len(shape))]), shape)

    def _reshape(self, eqn: Any, array: np.ndarray) -> np.ndarray | None:
        before, after = (
            [(n, math.prod(v.aval.shape[:d])) for d, n in enumerate(v.aval.shape) if n in PROBE]
            for v in (eqn.invars[0], eqn.outvars[0])
        )
        if before != after or eqn.params["dimensions"] is not None:
            return None
        return array.reshape(_small(eqn.outvars[0].aval.shape))

    def _iota(self, eqn: Any) -> np.ndarray | None:
        aval, dimension = eqn.outvars[0].aval, eqn.params["dimension"]
        if aval.shape[dimension] in PROBE:
            return None
        return self.constant(np.indices(_small(aval.shape))[dimension], aval.dtype)

    def _dynamic_slice(self, eqn: Any, array: np.ndarray, *starts: np.ndarray) -> Any:
        return self.lookup(eqn, array, *starts) if eqn.params["slice_sizes"] == (1,) else None

    def _add_any(self, eqn: Any, *terms: np.ndarray) -> np.ndarray:
        return self.apply("add", eqn.outvars[0].aval.dtype, *terms)

    def _square(self, eqn: Any, x: np.ndarray) -> np.ndarray:
        return self.apply("mul", eqn.outvars[0].aval.dtype, x, x)

    def _pow(self, eqn: Any, x: np.ndarray, y: np.ndarray) -> np.ndarray | None:
        dtype = eqn.outvars[0].aval.dtype
        y = self.apply("convert_element_type", dtype, y)
        if (
            y.size == 1
            and (known := self.known(y)) is not None
            and known.item() * 2 in range(-9, 10)
        ):
            return self._integer_pow(eqn, x, known.item())
        return self.apply("pow", dtype, x, y) if dtype.kind == "f" else None

    def _integer_pow(self, eqn: Any, x: np.ndarray, exponent: float | None = None) -> np.ndarray:
        """It serves halves too."""
        dtype, exponent = eqn.outvars[0].aval.dtype, eqn.params.get("y", exponent)
        one = self.constant(np.ones(x.shape), dtype)
        result = self.apply("sqrt", dtype, x) if exponent % 1 else one
        for bit in reversed(f"{int(abs(exponent)):b}"):
            result = self.apply("mul", dtype, result, x) if bit == "1" else result
            x = self.apply("mul", dtype, x, x)
        return result if exponent >= 0 else self.apply("div", dtype, one, result)

    def _clamp(self, eqn: Any, low: np.ndarray, x: np.ndarray, high: np.ndarray) -> np.ndarray:
        dtype = eqn.outvars[0].aval.dtype
        return self.apply("min", dtype, self.apply("max", dtype, x, low), high)

    def _dot_general(self, eqn: Any, *sides: np.ndarray) -> np.ndarray | None:
        (summed, batch), aval = eqn.params["dimension_numbers"], eqn.outvars[0].aval
        if _sums_over_the_grid(eqn):
            return None
        terms = math.prod(sides[0].shape[d] for d in summed[0])
        if terms * math.prod(_small(aval.shape)) > _MOST_PRODUCTS:
            return None
        shared = math.prod(sides[0].shape[d] for d in batch[0])
        left, right = (
            self.apply("convert_element_type", aval.dtype, side)
            .transpose([*s, *b, *(d for d in range(side.ndim) if d not in (*s, *b))])
            .reshape(terms, shared, -1)
            for side, s, b in zip(sides, summed, batch, strict=True)
        )
        products = self.apply("mul", aval.dtype, left[..., None], right[..., None, :])
        return self.reduce("add", aval.dtype, products, [0]).reshape(_small(aval.shape))

    def _gather(self, eqn: Any, array: np.ndarray, indices: np.ndarray) -> np.ndarray | None:
        if (where := self.known(indices)) is None or _grid_axes(eqn.invars[1]):
            plain = eqn.params["slice_sizes"] == (1,) and "FILL" not in str(eqn.params["mode"])
            return self.lookup(eqn, array, indices) if plain else None
        if _grid_axes(eqn.invars[0]) != _grid_axes(eqn.outvars[0]):
            return None
        params = eqn.params | {"slice_sizes": _small(eqn.params["slice_sizes"]), "fill_value": -1}
        with jax.ensure_compile_time_eval():
            picked = np.asarray(eqn.primitive.bind(jax.numpy.asarray(array), where, **params))
        return picked if (picked >= 0).all() else None

    def _scatter(self, eqn: Any, array: np.ndarray, indices: np.ndarray, new: np.ndarray) -> Any:
        if (where := self.known(indices)) is None or _grid_axes(eqn.invars[1]):
            return None
        if _grid_axes(eqn.invars[0]) != _grid_axes(eqn.invars[2]):
            return None
        with jax.ensure_compile_time_eval():
            numbers, mode = eqn.params["dimension_numbers"], eqn.params["mode"]
            placed = np.asarray(
                jax.lax.scatter(np.full(array.shape, -1), where, new, numbers, mode=mode)
            )
        if op := eqn.primitive.name.partition("-")[2]:
            if np.count_nonzero(placed >= 0) != new.size:
                return None
            combined = self.apply(op, eqn.outvars[0].aval.dtype, array, placed.clip(0))
            placed = np.where(placed >= 0, combined, -1)
        return np.where(placed >= 0, placed, array)

    _scatter_add = _scatter_sub = _scatter_mul = _scatter_min = _scatter_max = _scatter

    def _cond(self, eqn: Any, index: np.ndarray, *args: np.ndarray) -> list[np.ndarray]:
        results, *others = (self.walk(branch, args) for branch in eqn.params["branches"])
        for i, other in enumerate(others, 1):
            taken = self.apply("eq", np.dtype(bool), index, self.constant(i, np.dtype(np.int32)))
            results = [
                self.apply("select_n", v.aval.dtype, taken, whole(a), whole(b))
                for v, a, b in zip(eqn.outvars, results, other, strict=True)
            ]
        return results

    def _scan(self, eqn: Any, *args: np.ndarray) -> list[np.ndarray] | None:
        """Unroll a short loop with no stacked inputs or outputs, as `fori_loop` makes."""
        body, length = eqn.params["jaxpr"], eqn.params["length"]
        if length in PROBE:
            raise NotLocalError("scan")
        inner = [aval.shape for aval in (*body.in_avals, *body.out_avals)]
        outer = [v.aval.shape for v in (*eqn.invars, *eqn.outvars)]
        if inner != outer or length > _LONGEST_UNROLLED:
            return None
        fixed = len(args) - len(eqn.outvars)
        carry = list(args[fixed:])
        for _ in range(length):
            carry = self.walk(body, [*args[:fixed], *carry])
        return carry


def _require_pointwise(body: Any, name: str) -> None:
    """Refuse the body of a loop if it rolls, since its reach would grow with every turn."""
    walker = Walker()
    inputs: list[np.ndarray] = []
    for aval in body.in_avals:
        field = walker.graph.insert(Node("field", aval.dtype, (), len(inputs), EVERY_AXIS, True))
        inputs.append(np.broadcast_to(walker.number([field])[0], _small(aval.shape)))
    for result in walker.walk(body, inputs):
        whole(result)
    if any(ref.at != HERE for ref in walker.refs):
        raise NotLocalError(name)
