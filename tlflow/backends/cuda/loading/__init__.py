"""Running that list through NVIDIA's driver."""
