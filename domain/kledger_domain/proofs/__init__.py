"""What lets a reader check the log without trusting its operator."""
