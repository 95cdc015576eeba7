"""The derivatives of stencils, which are stencils too, and a program that JAX can differentiate."""
