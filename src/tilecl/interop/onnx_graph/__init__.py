"""From an ONNX graph to calls of ops: what the backend and the reader share.

`graph` parses a model, `operators` turns each node into `values`, and `plan` orders and runs them.
"""
