"""Kernels from image processing. Images are channels-first."""

from collections.abc import Iterator

import tilecl as tl
from benchmarks.cases import Case
from benchmarks.kernels.case import case, integers, normal, shrunk, uniform


@tl.kernel
def histogram(values):
    counts = tl.full(256, 0, "int32")
    for i in tl.tile(len(values)):
        tl.scatter(counts, (values[i],), 1)
    return counts


@tl.kernel
def blur(image, taps):
    """A separable filter: along the rows, then along the columns."""
    y = tl.empty(image.shape, image.dtype)
    edged, reach = image.padded(mode="edge"), len(taps) // 2
    for c, i, j in tl.tile(image.shape):
        u, v = tl.span((len(taps), len(taps)))
        across = tl.sum(edged[c, i + u - reach, j + v - reach] * taps[v], v)
        y[c, i, j] = tl.sum(across * taps[u], u)
    return y


@tl.kernel
def harris(image):
    """The corner response of an RGB image: grey, Sobel's gradients, and sums over 3x3."""
    edged = image.padded(mode="edge")

    def grey(i, j):
        return 0.299 * edged[0, i, j] + 0.587 * edged[1, i, j] + 0.114 * edged[2, i, j]

    def gradients(i, j):
        weights = (-1, 1 / 8), (0, 2 / 8), (1, 1 / 8)
        gx = sum(w * (grey(i + d, j + 1) - grey(i + d, j - 1)) for d, w in weights)
        gy = sum(w * (grey(i + 1, j + d) - grey(i - 1, j + d)) for d, w in weights)
        return gx, gy

    response = tl.empty(image.shape[1:], image.dtype)
    for i, j in tl.tile(response.shape):
        u, v = window = tl.span((3, 3))
        gx, gy = gradients(i + u - 1, j + v - 1)
        xx, yy, xy = (tl.sum(product, window) for product in (gx * gx, gy * gy, gx * gy))
        response[i, j] = xx * yy - xy * xy - 0.04 * (xx + yy) ** 2
    return response


@tl.kernel
def bilateral(image, reach, space, tone):
    """A blur that keeps edges: a neighbour counts by how near it is, in place and in value."""
    y = tl.empty(image.shape, image.dtype)
    for i, j in tl.tile(image.shape):
        u, v = window = tl.span((2 * reach + 1,) * 2)
        near = image.padded(mode="edge")[i + u - reach, j + v - reach]
        distance = ((u - reach) ** 2 + (v - reach) ** 2) / space**2
        weight = tl.exp(-0.5 * (distance + (near - image[i, j]) ** 2 / tone**2))
        y[i, j] = tl.sum(weight * near, window) / tl.sum(weight, window)
    return y


@tl.kernel
def warp(image, flow):
    """Samples bilinearly at each pixel's own offset, with zeros outside."""
    y = tl.empty(image.shape, image.dtype)
    for c, i, j in tl.tile(image.shape):
        down, right = tl.floor(flow[0, i, j]), tl.floor(flow[1, i, j])
        a, b = flow[0, i, j] - down, flow[1, i, j] - right
        top, left = i + down.astype("int32"), j + right.astype("int32")
        upper, lower = (
            (1 - b) * image.padded()[c, row, left] + b * image.padded()[c, row, left + 1]
            for row in (top, top + 1)
        )
        y[c, i, j] = (1 - a) * upper + a * lower
    return y


def cases(divisor: int) -> Iterator[Case]:
    size, frame = shrunk(divisor, 64 << 20), shrunk(divisor, 2160, 3840)
    yield case(histogram, integers(256, *size, dtype="uint8"), name="histogram_uniform")
    yield case(histogram, integers(1, *size, dtype="uint8"), name="histogram_equal")
    image = uniform(0, 1, 3, *frame)
    yield case(blur, image, uniform(0, 2 / 9, 9))
    yield case(harris, image)
    yield case(bilateral, uniform(0, 1, *frame), reach=2, space=1.5, tone=0.2)
    yield case(warp, image, normal(2, *frame))
