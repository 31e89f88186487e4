"""Fluid's op types, by family. Each is defined by its lowering onto the primitives."""
