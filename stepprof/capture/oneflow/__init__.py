"""OneFlow's edges, ops and queue. Only `libraries` is loaded before the program has it."""
