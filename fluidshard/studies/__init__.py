"""Measuring a model: scaling studies, projections, memory estimates and profiles."""
