"""Galleries: enrolled templates, and searches among them."""
