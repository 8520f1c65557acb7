"""A Markov chain over entry pressures and orderings, for annealing the SIP model's evidence."""
