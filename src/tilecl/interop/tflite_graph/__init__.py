"""From a TFLite file to calls of ops and kernels.

`flatbuffer` reads it, `operators` maps its nodes, and `shapes` follows the nodes that have no call.
"""
