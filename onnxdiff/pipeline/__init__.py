"""Takes sources through inspection, comparison and judgement, in the order that wastes no time."""
