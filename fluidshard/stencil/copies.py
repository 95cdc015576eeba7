"""The code that copies values within a block, for any target."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fluidshard.stencil.arithmetic import Arithmetic
from fluidshard.stencil.program import Copy, changed


def emit_copies(
    math: Arithmetic,
    dtype: np.dtype,
    copies: Sequence[Copy],
    place: Callable[[int, int, int], Any],
    about: int,
    back: bool,
) -> None:
    """Copy a vector of each plane. `place(block, field, cell)` gives its address.

    Block 1, if there is one, is the one that the changes are taken `about`.
    """
    b = math.builder

    def load(*where: int) -> Any:
        return b.load(place(*where), typ=math.vector(dtype), align=dtype.itemsize)

    def store(value: Any, field: int, cell: int) -> None:
        b.store(value, place(0, field, cell), align=dtype.itemsize)

    # All loads come first, so that they are in flight together.
    loaded = [load(0, copy.field, copy.to if back else copy.source) for copy in copies]
    for copy, value in zip(copies, loaded, strict=True):
        others = [load(1, copy.field, copy.source)] if about else []
        value = changed(lambda op, *x: math.apply(op, dtype, x), copy, value, *others)
        if back:
            gained = math.apply("add", dtype, [load(0, copy.field, copy.source), value])
            store(gained, copy.field, copy.source)
        store(math.constant(0, dtype) if back else value, copy.field, copy.to)
