"""From a schedule to LLVM IR, and from that to a library."""
