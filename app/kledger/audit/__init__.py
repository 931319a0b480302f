"""Exports, receipts and copies of the log, and the checks that need no trust in its operator."""
