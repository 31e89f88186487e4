"""Creating, reshaping, indexing and reducing tensors."""
