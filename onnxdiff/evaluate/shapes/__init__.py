"""The shape of every value of one graph, at fixed input sizes."""
