"""Kernels from geometry and graphics."""

from collections.abc import Iterator

import tilecl as tl
from benchmarks.cases import Case
from benchmarks.kernels.case import case, integers, normal, shrunk, uniform


@tl.kernel
def nearest_centre(points, centres):
    """The assignment step of k-means."""
    nearest = tl.empty(len(points), "int32")
    for i in tl.tile(len(points)):
        c, d = tl.span(centres.shape)
        nearest[i] = tl.argmin(tl.sum((points[i, d] - centres[c, d]) ** 2, d), c)
    return nearest


@tl.kernel
def cast_rays(directions, centres, radii, far):
    """How far each ray from the origin goes before it meets a sphere."""
    depth = tl.empty(len(directions), "float32")
    for r in tl.tile(len(directions)):
        s, d = tl.span(centres.shape)
        unit = directions[r, d] * tl.rsqrt(tl.sum(directions[r, d] ** 2, d))
        along = tl.sum(unit * centres[s, d], d)
        gap = radii[s] ** 2 - tl.sum((centres[s, d] - along * unit) ** 2, d)
        hit = along - tl.sqrt(gap)
        depth[r] = tl.minimum(tl.min(hit, s, where=(gap > 0) & (hit > 0)), far)
    return depth


@tl.kernel
def skin(vertices, weights, joints, bones):
    """Linear blend skinning: each vertex follows a mix of a few bones' affine transforms."""
    moved = tl.empty(vertices.shape, vertices.dtype)
    for v, row in tl.tile(vertices.shape):
        n, column = tl.span((joints.shape[1], 3))
        bone = tl.clip(joints[v, n], 0, len(bones) - 1)
        placed = tl.sum(bones[bone, row, column] * vertices[v, column], column)
        moved[v, row] = tl.sum(weights[v, n] * (placed + bones[bone, row, 3]), n)
    return moved


def cases(divisor: int) -> Iterator[Case]:
    [count], [vertices] = shrunk(divisor, 1 << 20), shrunk(divisor, 1 << 22)
    yield case(nearest_centre, normal(count, 32), normal(256, 32), multiply_adds=count * 256 * 32)
    spheres = uniform(-10, 10, 512, 3), uniform(0.3, 1, 512)
    # For each pair, two products of three terms.
    yield case(cast_rays, normal(count, 3), *spheres, far=20.0, multiply_adds=count * 512 * 6)
    weights, joints = uniform(0, 0.5, vertices, 4), integers(128, vertices, 4)
    yield case(skin, normal(vertices, 3), weights, joints, normal(128, 3, 4))
