"""Rules for what a run measured."""
