"""Read models: projections that fill them from events, and the queries that read them."""
