"""Figures, score files and reports. Scores are similarities, and nan is a failure to acquire."""
