"""Each primitive's ONNX form, by family. Every module here is imported for its rules."""
