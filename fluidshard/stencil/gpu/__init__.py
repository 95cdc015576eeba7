"""The fused kernels for NVIDIA GPUs."""
