"""Baseline machines, for comparison with the NTM, the NRAM and the NPI."""
