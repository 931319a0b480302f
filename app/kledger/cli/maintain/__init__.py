"""The commands for a ledger's maintainers and operators."""
