"""The one training loop, its checkpoints, and its placement on devices and hosts."""
