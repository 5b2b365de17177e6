"""A plain record of what a device can do: all that the compiler knows about it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """The defaults are those of a small GPU. Stored records may lack fields added later."""

    cpu: bool = False
    compute_units: int = 8
    max_group_size: int = 256
    max_group_shape: tuple[int, int, int] = (256, 256, 64)
    #: Work-groups along a launch's second or third dimension. OpenCL has no query for it.
    max_groups: int = 65535
    local_bytes: int = 16384
    #: Whether local memory is on the chip. Where it is not, a GPU gains nothing by sharing there.
    fast_local: bool = True
    max_buffer_bytes: int = 1 << 28
    #: Work-items that run in step: a warp or a wavefront. It is 1 on a CPU.
    lanes: int = 32
    #: The 32-bit registers that one work-item can have. On a CPU: its vector registers' lanes.
    registers: int = 128
    #: The 32-bit registers of one compute unit, and the work-items that it can hold at once.
    unit_registers: int = 32768
    unit_items: int = 1024
    #: Whether the driver's compiler makes a trip's loads wait for registers, and not spill them.
    paces_loads: bool = False
    #: The size of a cache line.
    line_bytes: int = 64
    #: Microseconds: for the host to launch a kernel; for a load from memory to arrive; and for one
    #: work-item's instruction, on a busy compute unit.
    launch_us: float = 20.0
    latency_us: float = 0.6
    instruction_us: float = 2e-5
    #: The instructions that take as long as a byte from memory does.
    byte_cost: float = 10.0
    #: Lanes of float32 in one of the device's vector registers.
    vector_width: int = 1
    #: The largest vector type that the driver handles.
    max_vector_bytes: int = 128
    #: The bytes of all the arguments of one kernel.
    max_parameter_bytes: int = 1024
    #: Whether it has 64-bit integers, which the embedded profile may lack.
    int64: bool = True
    #: Whether floats round to nearest and have infinity and NaN, which it may lack too.
    standard_floats: bool = True
    float64: bool = False
    int64_atomics: bool = False
    #: Whether it has a fused multiply-add in hardware.
    fma: bool = True
    #: Whether -cl-fp32-correctly-rounded-divide-sqrt is allowed.
    exact_divide: bool = False
    #: Whether to state reqd_work_group_size. NVIDIA needs it past 256 items; it slows Adreno.
    state_group_size: bool = True
    #: The largest work-group of a kernel that does not state it. NVIDIA's option to limit the
    #: registers applies only to such kernels.
    unstated_group_size: int = 0
    #: Whether the driver's optimizer can be trusted with a kernel that has barriers.
    optimizes_barriers: bool = True
    #: Whether the driver would vectorize across work-items, and must be told not to.
    stop_vectorizer: bool = False
    #: Whether `tilecl.dsl.opencl.probes.ptx_probe` builds, so that inline PTX may be used.
    ptx: bool = False
    #: Which of `tilecl.dsl.opencl.shuffles.SHUFFLES` works, if any. It then joins each run of
    #: `shuffle_lanes` work-items, in a work-group of one dimension.
    shuffles: str = ""
    shuffle_lanes: int = 0
    #: Whether a kernel may read any buffer through an image over it.
    images: bool = False
    #: Those of `tilecl.dsl.matrices.UNITS` that it has. Without PTX, their portable forms run.
    matrix_units: tuple[str, ...] = ()
    #: A compute unit's local memory, where a kernel's own arrays can take more than `local_bytes`.
    unit_local_bytes: int = 0
    #: If a work-group may wait for earlier ones of its launch, and then read what they wrote: the
    #: fence that it needs, of `tilecl.dsl.opencl.ptx.FENCES`. Launches can then be merged.
    phases: str = ""
