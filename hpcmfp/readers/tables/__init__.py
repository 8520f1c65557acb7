"""Users' tables and time series."""
