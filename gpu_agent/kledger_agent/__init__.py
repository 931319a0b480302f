"""The agent: takes rerun requests and measures PyTorch modules in child processes."""
