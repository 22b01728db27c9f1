"""The code that all machines' figures and pages share, and pictures that work for any machine."""
