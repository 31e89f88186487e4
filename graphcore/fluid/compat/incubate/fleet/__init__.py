"""`fluid.incubate.fleet`: training on several processes."""
