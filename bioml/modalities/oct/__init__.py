"""Sweat glands in fingertip OCT. Axes are y (B-scan), z (depth) and x (column), in that order."""
