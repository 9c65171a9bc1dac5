"""Rewrites that give a node its canonical form as it enters the graph."""
