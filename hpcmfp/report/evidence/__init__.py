"""The report of an evidence study."""
