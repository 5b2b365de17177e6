"""Programs that build only on a device that has some feature."""

from dataclasses import dataclass

from tilecl.dsl import dtypes
from tilecl.dsl.compiled import Edit
from tilecl.dsl.matrices import ROWS, STEP, MatrixUnit, Swizzled, WarpProduct
from tilecl.dsl.opencl import ptx
from tilecl.dsl.opencl.library import FunctionLibrary
from tilecl.dsl.opencl.printer import program_source
from tilecl.dsl.opencl.spelling import type_name
from tilecl.dsl.target import Target


@dataclass(frozen=True)
class Probe:
    source: str
    edit: Edit | None = None
    options: str = ""


def matrix_probe(unit: MatrixUnit) -> Probe:
    """All that a product calls, for each pair of types that the unit takes."""
    library = FunctionLibrary(Target(ptx=not unit.extension))
    functions, slots = library.matrices, unit.warps * ROWS
    lines = [f"#ifndef {unit.extension}\n#error\n#endif"] if unit.extension else []
    lines += [f"__local uchar box[{slots * STEP}];", "int lane = get_local_id(0);"]
    if unit.asynchronous:
        lines.append(f"{functions.copy(4, zeroing=True)}(box + 16 * lane, x, lane, 0);")
    if settle := functions.settle(unit, 0, 0):
        lines.append(f"{settle}();")
    for number, types in enumerate(sorted(unit.factors)):
        left, right = (Swizzled(t, slots, STEP // dtypes.SIZE[t], False, STEP) for t in types)
        product, sums = WarpProduct(unit, left, right, 1, slots, 1), f"sums{number}"
        calls = (
            (functions.declare(product, number), ""),
            (functions.clear(product, number), sums),
            (functions.multiply(product, number), f"{sums}, box, 0, box, 0, lane"),
            (functions.collect(product, number), f"{sums}, lane"),
        )
        lines.append(f"{type_name(product.dtype)} {sums}[{product.sums}];")
        lines += [f"{function}({arguments});" for function, arguments in calls if function]
        lines.append(f"x[{number}] = {sums}[0];")
    return _probe(library, lines)


def ptx_probe() -> Probe:
    """All of the inline PTX that any NVIDIA GPU is expected to have."""
    library = FunctionLibrary(Target(ptx=True))
    call = {job: library.function(job, "float32") for job in ptx.FLOAT32}
    value = f"{library.unfused('add', 'float32')}(x[0], x[1])"
    value = f"{call['from_half']}({call['to_half']}({value}))"
    value = f"{call['maximum']}({call['minimum']}({value}, x[2]), x[3])"
    value = f"as_float({library.shuffle()}(as_uint({value}), 1))"
    lines = [f"{call['atomic_add']}(x, {value});", f"{library.prefetch('x')};"]
    for width in 2, 4:
        load, store = (
            library.streamed_load("float32", width),
            library.streamed_store("float32", width),
        )
        lines.append(f"{store}({load}(x + 4), x + 8);")
    return _probe(library, lines)


def phase_probe(fence: str) -> Probe:
    library, counter = FunctionLibrary(Target(ptx=True, phases=fence)), "(__global uint *)x"
    arrive, wait = map(library.phased, ("arrive", "await"))
    return _probe(library, [f"{arrive}({counter});", f"{wait}({counter}, 1);"])


def shuffle_probe(spelling: str) -> Probe:
    """Each work-item stores the index of each partner that its sub-group has room for."""
    library = FunctionLibrary(Target(shuffles=spelling))
    lines = [
        "uint item = get_local_id(0), items = get_local_size(0);",
        "for (uint bit = 0; 2u << bit <= min(items, get_max_sub_group_size()); bit++)",
        f"    ((__global uint *)x)[bit * items + item] = {library.shuffle()}(item, 1u << bit);",
    ]
    return _probe(library, lines)


def _probe(library: FunctionLibrary, lines: list[str]) -> Probe:
    kernel = "\n".join(["__kernel void probe(__global float *x) {", *lines, "}"])
    return Probe(
        program_source([kernel], library), library.matrices.edit, " ".join(library.options)
    )
