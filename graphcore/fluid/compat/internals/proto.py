"""`fluid.proto`, which holds `framework_pb2`."""
