"""From a step machine to C and LLVM: loop IR, kernels, targets and the memory plan."""
