"""The devices, their timers and their profiler."""
