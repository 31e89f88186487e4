"""Private parts of Fluid that real programs reach into."""
