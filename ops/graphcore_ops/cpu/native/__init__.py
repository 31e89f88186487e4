"""From a kernel's Python to machine code: the vector language, compiling, the cache and loading."""
