"""When each node runs, and where its result goes."""
