"""From what a user names to the jobs that measure it."""
