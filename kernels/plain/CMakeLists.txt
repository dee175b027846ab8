gemmd_kernels(kernels_plain finish.cu fma.cu thin.cu unpack.cu)
