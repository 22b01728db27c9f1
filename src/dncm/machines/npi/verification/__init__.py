"""Proofs about a trained NPI."""
