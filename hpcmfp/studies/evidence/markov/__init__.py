"""Users' Markov models, against a series of states."""
