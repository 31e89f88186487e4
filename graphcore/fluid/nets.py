"""Small networks made of several layers."""
