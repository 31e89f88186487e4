"""What exists only because Paddle had it: old interfaces, inert settings, aliases and absent names."""
