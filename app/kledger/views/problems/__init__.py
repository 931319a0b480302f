"""Problems, with their comparison groups and trends."""
