"""The schedule's choices for a GPU, where a kernel is a launch and each launch costs microseconds."""
