"""Tuned CPU kernels. A module here is imported only when a plan needs it, since Numba is slow to load."""
