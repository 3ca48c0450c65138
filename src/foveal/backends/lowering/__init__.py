"""From stages to kernels: the parts that the CPU's and the GPU's templates are made of."""
