"""What a model costs to run, worked out from its graph."""
