"""FUSE ensembles: structures by parameter sets by perturbations."""
