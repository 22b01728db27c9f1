"""Proofs about a trained NRAM."""
