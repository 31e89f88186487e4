"""From a Program, with the feeds and fetches of one run, to a value graph."""
