"""Functions from a graph to an equal graph. `compiler/pipeline.py` lists them in order."""
