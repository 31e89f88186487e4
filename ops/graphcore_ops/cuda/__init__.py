"""Kernels for NVIDIA GPUs. Each module launches the CUDA C++ in the .cu file of the same name."""
