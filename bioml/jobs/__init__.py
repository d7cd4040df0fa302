"""Recipes, and how they are fitted and tested."""
