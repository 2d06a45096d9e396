"""Everything that a TL program can call without defining it."""
