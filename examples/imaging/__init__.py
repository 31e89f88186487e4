"""The parts of `classify_images.py`."""
