"""Whether a program's float arithmetic must round exactly as written."""

from tilecl.dsl import dtypes, ir

#: Operations that a device would otherwise fuse or approximate, and can also round exactly.
_LOOSE = {"mul", "div", "sqrt", "floordiv", "mod"}


def needs_exact_floats(program: ir.Program) -> bool:
    """Whether such arithmetic reaches an integer or an index, where one bit changes a result."""
    stores = [store for loop in program.loops for store in loop.stores]
    roots = [store.value for store in stores if store.value.dtype not in dtypes.FLOATS]
    # Indices are among these, and so is an integer that goes on to become a float again.
    roots += [n for loop in program.loops for n in loop.nodes if n.dtype in dtypes.INTEGERS]
    followed: set[ir.Buffer] = set()
    while roots:
        nodes = list(ir.walk(roots))
        if any(_loose(node) for node in nodes):
            return True
        read = {node.buffer for node in nodes if isinstance(node, ir.Load)} - followed
        roots = [store.value for store in stores if store.buffer in read]
        followed |= read
    return False


def _loose(node: ir.Expr) -> bool:
    return isinstance(node, ir.Apply) and node.op in _LOOSE and node.dtype in dtypes.FLOATS
