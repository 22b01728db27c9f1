"""The training method `gradient`: descent through a differentiable machine."""
