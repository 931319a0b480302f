"""What a user can have done. A workflow prints nothing, and reports through a `Progress`."""

DEFAULT_DB = "kledger.db"
DEFAULT_BUDGET = 120
"""The seconds for which a gate samples one point."""
