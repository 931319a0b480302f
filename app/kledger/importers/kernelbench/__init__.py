"""KernelBench checkouts, timing files and evaluation runs."""
