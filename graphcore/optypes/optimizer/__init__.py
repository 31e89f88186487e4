"""The updates of parameters. Each rule is written once, for dense and sparse gradients."""
