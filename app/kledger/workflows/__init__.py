"""What a user can have done. A workflow prints nothing, and reports through a `Progress`."""

DEFAULT_DB = "kledger.db"
