"""The ops that ship with tilecl, each written in the public language."""
