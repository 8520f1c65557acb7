"""One SIP model's evidence, annealed in windows."""
