"""Programs written in Python over secret tensors. Tracing one gives an ONNX model, so no party runs its code."""
