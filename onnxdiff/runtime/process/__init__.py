"""onnxruntime in a process of its own, where a crash or a hang is a result like any other."""
