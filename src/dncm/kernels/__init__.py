"""Training on a CPU in one Numba-compiled loop. The JAX implementation is its reference.

To write a kernel for a machine, start at `Fusion` in fusion.py.
"""
