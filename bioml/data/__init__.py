"""From files to samples, and from samples to the splits of a protocol."""
