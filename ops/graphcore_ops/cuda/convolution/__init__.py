"""Images: convolution, pooling, resizing and warping."""
