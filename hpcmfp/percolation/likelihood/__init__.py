"""The probability of a movie under a given field, summed over the orderings of each gap."""
