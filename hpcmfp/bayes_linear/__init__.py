"""Bayes linear emulation, history matching and forecasting."""
