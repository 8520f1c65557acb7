"""A study's Zarr store, its checksummed arrays and the checkpoints of long tasks."""
