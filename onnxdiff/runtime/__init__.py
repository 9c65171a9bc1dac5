"""Outputs and latency, measured with onnxruntime in a child process."""
