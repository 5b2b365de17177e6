"""The printer: from the loop IR to OpenCL C 1.2. It decides nothing about a schedule."""
