"""Layers that change a tensor's shape, or join and split tensors."""

__all__: list[str] = []
