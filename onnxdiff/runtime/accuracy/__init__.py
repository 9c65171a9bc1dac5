"""How far the outputs are apart, what that means, and where it starts."""
