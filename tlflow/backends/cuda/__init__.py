"""NVIDIA GPUs: kernels as PTX, matrix products through cuBLAS, and a step as one CUDA graph."""
