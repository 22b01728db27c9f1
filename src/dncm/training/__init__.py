"""Training: the public functions, the driver, the training methods, checkpoints and validation."""
