"""The lambda layer's position term."""
