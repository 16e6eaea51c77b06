"""Hidden-state models of many series at once."""
