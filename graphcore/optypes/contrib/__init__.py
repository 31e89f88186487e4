"""The op types of `fluid.contrib`, and those of click-through models."""
