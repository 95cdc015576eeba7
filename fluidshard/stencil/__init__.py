"""Turns functions written with `jnp.roll` into XLA programs or fused kernels."""
