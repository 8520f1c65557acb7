"""Users' growth rules, and the baselines."""
