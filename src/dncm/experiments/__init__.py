"""Sweeps, reports, and the papers' figures."""
