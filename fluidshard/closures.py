"""Finding the traced values that a user's function closes over, as it does inside `jax.grad`."""

import types
from typing import Any

import equinox as eqx
import jax


class _Same:
    """A value that stays as it is, and can be part of a key whatever it is."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.key = repr(value) if isinstance(value, int | float | str) else id(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class Closure(eqx.Module):
    """A function as a pytree of its closure and its defaults."""

    code: types.CodeType = eqx.field(static=True)
    names: _Same = eqx.field(static=True)
    held: Any

    @property
    def __name__(self) -> str:
        return self.code.co_name

    def __call__(self, *args: Any) -> Any:
        cells, defaults, keywords = jax.tree.map(
            lambda leaf: leaf.value if isinstance(leaf, _Same) else leaf, self.held
        )
        function = types.FunctionType(
            self.code, self.names.value, None, defaults, tuple(map(types.CellType, cells))
        )
        function.__kwdefaults__ = keywords
        return function(*args)


def opened(function: Any, within: tuple[Any, ...] = ()) -> Any:
    """A `Closure` if the function holds traced values, and otherwise the function itself."""
    if not isinstance(function, types.FunctionType) or function in within:
        return function
    try:
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # one of them has no value yet
        return function
    held = cells, function.__defaults__, function.__kwdefaults__
    held = jax.tree.map(lambda leaf: opened(leaf, (*within, function)), held)

    def fixed(leaf: Any) -> Any:
        return leaf if isinstance(leaf, jax.core.Tracer | _Same) else _Same(leaf)

    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(held)):
        return function
    return Closure(function.__code__, _Same(function.__globals__), jax.tree.map(fixed, held))
