"""FUSE on a catchment, for ensembles and history matches."""
