"""What all CPU kernels stand on: compiling, caching, threads and vectors."""
