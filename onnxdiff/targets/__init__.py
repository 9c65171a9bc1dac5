"""Whether a model loads on a runtime, and where its nodes run, from tables of what each has."""
