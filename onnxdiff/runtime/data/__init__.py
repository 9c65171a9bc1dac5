"""Real data as people have it, turned into feeds for the base."""
