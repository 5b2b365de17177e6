"""Kernels from physical simulation."""

from collections.abc import Iterator

import tilecl as tl
from benchmarks.cases import Case
from benchmarks.kernels.case import case, integers, normal, shrunk, uniform

#: The nine velocities of the D2Q9 lattice, and their weights.
VELOCITIES = tuple((down, right) for down in (-1, 0, 1) for right in (-1, 0, 1))
WEIGHTS = tuple(4 / 9 / 4 ** (abs(down) + abs(right)) for down, right in VELOCITIES)


@tl.kernel
def heat(u, rate):
    """One explicit step of diffusion in a box with cold walls."""
    y = tl.empty(u.shape, u.dtype)
    p = u.padded()
    for i, j, k in tl.tile(u.shape):
        around = sum(p[i + d, j, k] + p[i, j + d, k] + p[i, j, k + d] for d in (-1, 1))
        y[i, j, k] = u[i, j, k] + rate * (around - 6 * u[i, j, k])
    return y


@tl.kernel
def lattice_boltzmann(f, relaxation):
    """One step of a periodic fluid: stream, then collide."""
    y = tl.empty(f.shape, f.dtype)
    ring = f.padded(mode="wrap")
    for i, j in tl.tile(f.shape[1:]):
        arrived = [ring[q, i - down, j - right] for q, (down, right) in enumerate(VELOCITIES)]
        density = sum(arrived)
        uy, ux = (
            sum(c[axis] * part for c, part in zip(VELOCITIES, arrived, strict=True)) / density
            for axis in (0, 1)
        )
        for q, (down, right) in enumerate(VELOCITIES):
            along = down * uy + right * ux
            shape = 1 + 3 * along + 4.5 * along**2 - 1.5 * (ux**2 + uy**2)
            y[q, i, j] = arrived[q] + relaxation * (WEIGHTS[q] * density * shape - arrived[q])
    return y


@tl.kernel
def life(cells):
    """One generation of Conway's game, on a torus."""
    y = tl.empty(cells.shape, cells.dtype)
    for i, j in tl.tile(cells.shape):
        u, v = window = tl.span((3, 3))
        around = tl.sum(cells.padded(mode="wrap")[i + u - 1, j + v - 1], window) - cells[i, j]
        y[i, j] = (around == 3) | ((around == 2) & (cells[i, j] == 1))
    return y


@tl.kernel
def gravity(positions, masses, softening):
    """Each body's acceleration by all the others."""
    pull = tl.empty(positions.shape, positions.dtype)
    for i in tl.tile(len(positions)):
        j, d = tl.span(positions.shape)
        apart = positions[j, d] - positions[i, d]
        inverse = tl.rsqrt(tl.sum(apart * apart, d) + softening**2)
        pull[i, d] = tl.sum(masses[j] * inverse**3 * apart, j)
    return pull


@tl.kernel
def deposit(positions, charges, size):
    """Cloud in cell: each particle in the unit square shares its charge among four grid points."""
    grid = tl.full((size + 1, size + 1), 0, charges.dtype)
    for p in tl.tile(len(charges)):
        u, v = tl.span((2, 2))
        y, x = positions[p, 0] * size, positions[p, 1] * size
        row, column = tl.floor(y) + u, tl.floor(x) + v
        share = (1 - tl.abs(y - row)) * (1 - tl.abs(x - column))
        tl.scatter(grid, (row.astype("int32"), column.astype("int32")), charges[p] * share)
    return grid


def cases(divisor: int) -> Iterator[Case]:
    yield case(heat, normal(*shrunk(divisor, 384, 384, 384)), rate=0.1)
    populations = uniform(0.05, 0.15, 9, *shrunk(divisor, 2048, 2048))
    yield case(lattice_boltzmann, populations, relaxation=1.2)
    yield case(life, integers(2, *shrunk(divisor, 8192, 8192), dtype="uint8"))
    bodies, _ = shrunk(divisor, 16384, 16384)
    masses = uniform(0.5, 1.5, bodies)
    # For each pair, three terms of the distance and three of the pull.
    yield case(gravity, normal(bodies, 3), masses, softening=0.05, multiply_adds=6 * bodies**2)
    [particles] = shrunk(divisor, 1 << 22)
    yield case(deposit, uniform(0, 1, particles, 2), uniform(0, 1, particles), size=256)
