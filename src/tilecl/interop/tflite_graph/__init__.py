"""From a TFLite file to calls of ops: `flatbuffer` reads it, and `operators` maps its nodes."""
