"""Writing a value graph as standard ONNX. Importing anything under here needs the `onnx` extra."""
