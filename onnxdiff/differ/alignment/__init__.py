"""Which node of the candidate stands for which node of the base."""
