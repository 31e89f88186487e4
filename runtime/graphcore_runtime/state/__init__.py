"""What outlives a run: scopes, tensors and pooled memory."""
