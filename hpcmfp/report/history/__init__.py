"""The report of a history match."""
