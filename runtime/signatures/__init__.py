"""What makes two calls the same: arguments, scalars, and the names that a kernel uses."""
