"""What can be worked out from one graph: values, shapes, ranges and valid inputs."""
