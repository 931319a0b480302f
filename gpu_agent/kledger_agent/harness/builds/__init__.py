"""Extensions are built in a process that runs no user's code, so that builds can be shared."""
