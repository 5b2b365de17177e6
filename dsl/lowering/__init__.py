"""From a plan to the loop IR of one kernel."""
