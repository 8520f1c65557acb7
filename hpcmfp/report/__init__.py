"""Results and inspections as terminal tables and pictures."""
