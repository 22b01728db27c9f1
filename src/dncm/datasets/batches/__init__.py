"""Sources of training batches: a task's generator, a few fixed traces, a file, or pools of trace segments."""
