"""Maxima and sums of small arrays over the blocks."""

from launch import script


def test_reductions_are_elementwise():
    script(
        """
        import jax, numpy as np, fluidshard as fs

        for backend in fs.ShardMap(), fs.MPI():
            layout = backend.layout((8, 1, 1), (True,) * 3)
            for shape in (), (2, 3), (100,):
                values = np.random.default_rng(0).normal(size=(2, *shape)) - 3
                own = backend.assemble(layout, [values[[b]] for b in backend.devices(layout)])

                def reduce(_, own):
                    largest = backend.maximum(layout, own[0])
                    return (largest, backend.total(layout, own[0] + largest)), None

                (largest, total), _ = jax.jit(backend.map(layout, reduce))(None, own)
                np.testing.assert_array_equal(largest, values.max(0))
                np.testing.assert_array_equal(total, (values + values.max(0)).sum(0))
        """,
        ranks=2,
    )
