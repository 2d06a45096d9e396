"""`tlflow serve`: a trained model behind HTTP. docs/serving.md describes what a client sees."""
