"""The FUSE family of rainfall-runoff models (Clark et al. 2008)."""
