"""Plans: generating their code and running it."""
