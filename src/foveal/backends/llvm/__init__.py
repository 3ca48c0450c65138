"""Code generation and linking through LLVM, for CPU kernels and for launch loops."""
