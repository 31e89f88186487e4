"""Calling kernels: one at a time, or a whole region of a plan from a table, on the one pool of threads."""
