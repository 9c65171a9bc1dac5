"""The shared core: one model becomes a Profile, a graph index and lazy tensors."""
