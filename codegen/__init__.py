"""From a step machine to C and LLVM.

    step machine  --planning-->  tasks  --kernels-->  loops  --emit-->  C, LLVM IR

`drivers` runs the first two arrows and wraps the result in the public functions, as a `Program`. Kernels write for a
processor in `targets`, under the user's `policy`, and `cost` estimates how long their code takes.
"""
