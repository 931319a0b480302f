"""Starting, confining and ending the child processes that run a job's code."""
