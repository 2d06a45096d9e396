"""From a graph to kernels in one arena: what every target shares. `passes.py` is the place to start."""
