"""The differentiable NTM: its weights, its processor and its kernel."""
