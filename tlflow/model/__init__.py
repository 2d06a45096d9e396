"""What is known of a model apart from any run: its tensors, what it takes and gives, and how it is scored."""
