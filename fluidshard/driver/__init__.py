"""Batch runs: schedules, output, stopping and resuming."""
