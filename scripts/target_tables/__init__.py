"""The parts of `build_targets.py`: one module for each family of runtimes."""
