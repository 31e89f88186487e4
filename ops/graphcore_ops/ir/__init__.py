"""The value graph, and what every primitive is made of."""
