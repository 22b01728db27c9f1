"""Tasks for the Neural Turing Machine."""
