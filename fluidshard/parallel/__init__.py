"""Spreading blocks of a grid over devices and processes."""
