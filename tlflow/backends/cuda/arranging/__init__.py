"""How a GPU runs a schedule: launches, the threads of each, and streams."""
