"""ONNX import, the public plan, and its execution."""
