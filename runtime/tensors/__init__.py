"""Tensors: their layouts, views and memory, and other libraries' arrays."""
