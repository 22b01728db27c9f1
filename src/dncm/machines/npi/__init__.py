"""The Neural Programmer-Interpreter."""
