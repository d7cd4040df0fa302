"""Our operators beside their peers, on the same work, machine and run."""
