"""How a CPU runs a schedule: loop orders, vectors, register tiles and barriers."""
