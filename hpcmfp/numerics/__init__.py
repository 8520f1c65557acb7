"""Numba settings, vector maths, counter-based random numbers and log-mean-exp."""
