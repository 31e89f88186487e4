"""Normalization, softmax, losses and embeddings."""
