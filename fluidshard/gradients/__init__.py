"""Derivatives of a march, forwards and in reverse."""
