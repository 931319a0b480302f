"""KernelLedger."""
