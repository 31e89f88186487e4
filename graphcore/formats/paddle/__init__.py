"""Paddle's files: programs, tensors and pickled checkpoints."""
