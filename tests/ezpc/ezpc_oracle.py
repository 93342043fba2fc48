"""EzPC's cleartext semantics on Python integers, element by element. Arrays hold objects, which never wrap."""

import itertools
import math

import numpy as np


def wrap(values, ring):
    half = 1 << ring - 1
    return each(lambda value: (value + half) % (2 * half) - half, values)


def each(function, values):
    array = np.asarray(values, object)
    return fill(array.shape, lambda *index: function(array[index]))


def fill(shape, function):
    result = np.empty(shape, object)
    for index in np.ndindex(*shape):
        result[index] = function(*index)
    return result


def toward_zero(value, divisor):
    return abs(value) // abs(divisor) * (1 if (value < 0) == (divisor < 0) else -1)


def matmul(a, b):
    return fill((len(a), b.shape[1]), lambda i, j: sum(a[i, k] * b[k, j] for k in range(len(b))))


def argmax(x):
    return fill(x.shape[:-1], lambda *index: list(x[index]).index(max(x[index])))


def output_sizes(spatial, sizes, strides, pads):
    axes = zip(spatial, sizes, strides, pads, strict=True)
    return [(length + before + after - size) // stride + 1 for length, size, stride, (before, after) in axes]


def window(x, image, place, channel, sizes, strides, pads):
    """Each tap with the value under it, or None in the padding."""
    for tap in itertools.product(*map(range, sizes)):
        at = [p * stride + t - before for p, stride, t, (before, _) in zip(place, strides, tap, pads, strict=True)]
        inside = all(0 <= position < length for position, length in zip(at, x.shape[1:-1], strict=True))
        yield tap, x[image, *at, channel] if inside else None


def conv(x, filters, strides, pads, groups):
    *sizes, per_group, outputs = filters.shape

    def element(image, *rest):
        *place, output = rest
        first = output // (outputs // groups) * per_group
        return sum(
            (value or 0) * filters[*tap, channel, output]
            for channel in range(per_group)
            for tap, value in window(x, image, place, first + channel, sizes, strides, pads)
        )

    return fill((len(x), *output_sizes(x.shape[1:-1], sizes, strides, pads), outputs), element)


def conv_transpose(x, filters, strides, pads):
    rank = len(strides)
    lengths = [(length - 1) * stride + 1 for length, stride in zip(x.shape[1:-1], strides, strict=True)]
    spread = np.zeros((len(x), *lengths, x.shape[-1]), object)
    spread[:, *(slice(None, None, stride) for stride in strides)] = x
    return conv(spread, np.flip(filters, range(rank)).swapaxes(-1, -2), [1] * rank, pads, 1)


def pool(x, sizes, strides, pads, reduce):
    def element(image, *rest):
        return reduce([value for _, value in window(x, image, rest[:-1], rest[-1], sizes, strides, pads)])

    return fill((len(x), *output_sizes(x.shape[1:-1], sizes, strides, pads), x.shape[-1]), element)


def reduce_mean(x, axes, ring):
    count = math.prod(x.shape[axis] for axis in axes)
    return each(lambda total: toward_zero(total, count), wrap(x.sum(tuple(axes)), ring))
