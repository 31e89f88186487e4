"""Pooling each sequence into one row."""

__all__: list[str] = []
