"""Passes over the loop IR, in the order that `kernels.lower` runs them."""
