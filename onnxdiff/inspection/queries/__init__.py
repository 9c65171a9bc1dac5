"""Questions about the nodes and tensors of one model."""
