"""Users' files as arrays and movies."""
