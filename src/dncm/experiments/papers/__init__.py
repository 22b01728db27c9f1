"""The papers' figures as sweeps, and the demo."""
