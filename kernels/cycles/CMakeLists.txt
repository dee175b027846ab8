gemmd_kernels(kernels_cycles cycles.cu)
