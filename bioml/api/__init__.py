"""What users call: models, runs, galleries and sweeps. Each command is one call into it."""
