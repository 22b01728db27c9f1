"""Figures and pages of an NTM's run."""
