"""Rewrites from tile IR to tile IR."""
