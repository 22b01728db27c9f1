"""Many runs over a grid of options, on a Dask cluster."""
