"""The NTM as a finite table of rules."""
