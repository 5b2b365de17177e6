"""The driver interface, and its implementations. Nothing else imports pyopencl."""
