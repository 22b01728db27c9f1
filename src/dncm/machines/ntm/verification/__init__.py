"""Proofs about a trained NTM."""
