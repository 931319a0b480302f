"""Whose code did a candidate's work: its own kernels, a library's, or `torch.compile`'s."""
