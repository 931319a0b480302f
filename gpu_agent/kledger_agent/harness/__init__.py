"""What runs in a child process, beside the code that is measured."""
