"""Fingerprint pattern classes."""
