"""Each pass turns a computation into an equivalent one that runs faster."""
