"""Gathering and scattering by index."""

__all__: list[str] = []
