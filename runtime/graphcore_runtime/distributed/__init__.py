"""Running on several MPI ranks."""
