"""The NPI's environments, programs and tasks."""
