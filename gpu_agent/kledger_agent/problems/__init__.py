"""Built-in problems in KernelBench's form. Only the harness loads them, each by its file."""
