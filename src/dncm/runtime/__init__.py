"""Process-level services: the cache, atomic file writes, device selection, and calls into user code."""
