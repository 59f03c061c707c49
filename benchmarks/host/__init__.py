"""What a step asks of the host and of a GPU's memory, counted without a GPU.

torch's CUDA build runs over stand-in libraries whose kernels do nothing. Its dispatch, allocator
and streams are real. No value is computed, and nothing is learnt of a kernel's time.
"""
