"""Controls: measurements with known answers, by which the harness tests itself on a host."""
