"""Loading a problem and a candidate, of either kind."""
