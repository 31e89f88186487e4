"""Object detection: boxes, and the ways to propose, match and thin them."""
