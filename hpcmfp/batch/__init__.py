"""The batch engine: Dask clusters, and the Zarr store that their workers write. It knows no science."""
