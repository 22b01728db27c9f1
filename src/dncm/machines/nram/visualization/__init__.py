"""Figures and pages of an NRAM's run."""
