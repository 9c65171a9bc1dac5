"""Two models become a Diff: facts with no severity."""
