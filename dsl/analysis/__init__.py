"""What can be proved about indices and accesses, before any schedule is chosen."""
