"""Running stages: the compiler, the flow of items, commits, rejects, state and traces."""
