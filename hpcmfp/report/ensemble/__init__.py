"""The report of an ensemble."""
