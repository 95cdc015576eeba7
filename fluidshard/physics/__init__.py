"""The numerical methods, as arithmetic on whole arrays that reaches neighbours by `jnp.roll`.

Arrays are `[x, y, z]`, and vectors `[component, x, y, z]`. A value on a face or an edge has the
index of the cell just above it. Sums are bracketed so that mirrored or x-y exchanged data give
mirrored or exchanged results, bit for bit.
"""
