"""Loops, branches, arrays, decoding and calls of Python."""
