"""The differentiable NRAM: its weights, its processor and its kernel."""
