"""Palmprints: Gabor wavelets with LLE, its baselines, and elastically matched orientation codes."""
