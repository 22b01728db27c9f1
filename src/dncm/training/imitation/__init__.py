"""The training method `imitation`: fitting a discrete controller to single steps of whole traces."""
