"""Evidence studies: percolation models against a movie, or Markov models against a series."""
