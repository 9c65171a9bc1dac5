"""One model as a flat graph, in the one form that does not depend on how it was encoded."""
