"""Whether the nodes that alignment left over compute the same thing."""
