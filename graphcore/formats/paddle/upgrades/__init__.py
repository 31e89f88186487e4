"""Turns the ops of Paddle 2 and 3 into ours, as a file is read. A loaded model is then an ordinary Program."""

from graphcore.formats.paddle.upgrades import control, detection, elementwise, nn, tensor  # noqa: F401 (they register)
