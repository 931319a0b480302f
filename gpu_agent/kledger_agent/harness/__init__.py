"""What runs in a child process. It needs only torch, NVML and the standard library."""
