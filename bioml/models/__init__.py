"""Flax modules and their losses. Arrays have the batch first and the channels last."""
