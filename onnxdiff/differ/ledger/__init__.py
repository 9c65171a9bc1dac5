"""Tells the change in the models' own nodes."""
