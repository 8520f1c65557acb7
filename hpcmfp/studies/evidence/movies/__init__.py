"""A study of movies: its data, its models, and the checks of its leader."""
