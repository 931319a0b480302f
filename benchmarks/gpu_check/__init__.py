"""Everything about measuring that only a CUDA card can show."""
