"""Code generation, compiling and linking through LLVM. It knows no back end.

`codegen` writes a kernel's statements as LLVM IR, and `instructions` its expressions; a back end
subclasses both. `compiler` turns that text into machine code in this process. `routines` loads the
native code that is not a kernel, such as the CPU's runner and OpenCL's launch loop.
"""
