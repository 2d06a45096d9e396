"""The primitives, by kind. Each is one definition with its shape rule, its NumPy meaning and its gradient."""
