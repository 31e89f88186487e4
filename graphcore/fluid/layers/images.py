"""Padding and resizing images."""

__all__: list[str] = []
