"""KernelBench problems and timings as manifests."""
