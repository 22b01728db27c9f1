"""Example files, and the sources of training batches."""
