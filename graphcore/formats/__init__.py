"""Paddle's files. Every reader here takes its input to be damaged until it has checked it."""
