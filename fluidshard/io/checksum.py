"""A checksum of an array that is the sum of its parts' checksums, however it is cut."""

from collections.abc import Sequence

import numpy as np

from fluidshard.grid import scramble

MODULUS = 2**64


def weights(corner: Sequence[int], shape: Sequence[int]) -> list[np.ndarray]:
    """Along each dimension, an odd pseudo-random number for each index."""
    return [
        scramble(np.arange(start, start + n, dtype=np.uint64) + np.uint64(d << 32)) | np.uint64(1)
        for d, (start, n) in enumerate(zip(corner, shape, strict=True))
    ]


def checksum(corner: Sequence[int], values: np.ndarray) -> int:
    """The part's share: each value's folded bits, times its weights along every dimension."""
    bits = values.view(f"u{values.itemsize}").astype(np.uint64, copy=False)
    total = bits >> np.uint64(32)
    total ^= bits
    # Short axes come last, when little is left: NumPy is slow to sum along them.
    factors = weights(corner, values.shape)
    for d in sorted(range(values.ndim), key=lambda d: (values.shape[d] < 16, -d)):
        total = np.expand_dims(np.einsum("...i,i", np.moveaxis(total, d, -1), factors[d]), d)
    return int(total.item())
