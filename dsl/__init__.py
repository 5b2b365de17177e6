"""The compiler: from a traced kernel to OpenCL C. It needs no device and no database."""
