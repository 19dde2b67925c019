"""From a sketch and a config to a `Kernel`, and from there to LLVM IR, MLIR and machine code."""
