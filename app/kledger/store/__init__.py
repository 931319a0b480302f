"""The event log and what lies beside it, on SQLite or PostgreSQL."""
