"""Bringing a Fluid project over as it is: `graphcore run` and `graphcore check`."""
