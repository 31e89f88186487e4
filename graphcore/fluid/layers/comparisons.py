"""Comparisons and logic."""

__all__: list[str] = []
