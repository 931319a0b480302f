"""The commands that only read a ledger."""
