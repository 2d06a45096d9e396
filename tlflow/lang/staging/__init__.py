"""The evaluator for models, which builds a graph in place of computing anything."""
