"""Layers that measure a model."""

__all__: list[str] = []
