"""The differentiable NPI: its weights, its processor and its kernel."""
