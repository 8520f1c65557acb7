"""A movie's geometry as flat arrays: what can happen in each gap, whatever the field."""
