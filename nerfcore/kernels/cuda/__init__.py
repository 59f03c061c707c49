"""The CUDA back end: the kernels of cuda_ext/, compiled at first use. docs/gpu.md is the guide."""
