"""A model in the one form that does not depend on how it was encoded."""
