"""Rules for the values of weights."""
