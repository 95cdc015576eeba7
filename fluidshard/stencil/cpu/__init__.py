"""The fused kernel for CPUs."""
