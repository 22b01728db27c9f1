"""Figures and pages of an NPI's run."""
