"""Extracting a table from a trained NTM, and generating a program from it."""
