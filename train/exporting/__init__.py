"""Writing a model as ONNX, StableHLO, another library's checkpoint or a standalone copy."""
