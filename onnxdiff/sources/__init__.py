"""Where a model comes from: a path, a git revision or a directory, turned into files."""
