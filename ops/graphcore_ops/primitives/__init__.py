"""Each primitive's shape rule, gradient and portable kernel, by family."""
