"""The NRAM as a finite table of rules."""
