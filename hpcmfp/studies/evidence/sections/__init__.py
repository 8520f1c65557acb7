"""The sections of the config of a study of movies."""
