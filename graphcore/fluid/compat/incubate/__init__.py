"""`fluid.incubate`: data generators and fleet."""
