"""`graphcore tag`."""
