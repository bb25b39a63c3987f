"""Changes to an exported ONNX graph. Its modules need the `onnx` extra."""
