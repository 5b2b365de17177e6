"""Devices, tensors, built programs and dispatch: all that turns a call into launches."""
