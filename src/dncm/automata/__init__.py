"""Finite automata: tables, state merging, minimisation, products, and the checker of certificates."""
