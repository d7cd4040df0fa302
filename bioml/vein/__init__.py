"""Finger veins."""
