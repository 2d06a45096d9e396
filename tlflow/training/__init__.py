"""Training: the step, and the loop that runs it. `trainer.py` is the place to start."""
