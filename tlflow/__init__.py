"""Compile a model's whole training step into one native library."""
