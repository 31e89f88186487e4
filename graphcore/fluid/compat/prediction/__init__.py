"""Fluid's predictor and its config, which `paddle.inference` also stands on."""
