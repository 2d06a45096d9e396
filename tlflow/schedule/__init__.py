"""From a graph to kernels in one arena. It knows a target only as a record of numbers, and nothing of LLVM."""
