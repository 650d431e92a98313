"""The compiled loops over rows.

A design row is stored as quads: runs of four adjacent columns, `values[row, quad]`, that begin at
column `starts[row, quad]`. A cubic spline is one quad, a tensor is four, and linear columns share
them. One quad fills one vector register, and its four positions are lanes.

`starts` has shape (rows, quads), and `values` (rows, quads, 4). No kernel checks bounds.
"""

from typing import Any

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from forecasting.core.arrays import Floats, Ints
from forecasting.core.jit import compile_kernel

type Indices = NDArray[np.uint32]

_compile = compile_kernel(nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})


def _generate_add_quad(
    _: Any, target: Any, index: Any, factor: Any, source: Any, start: Any
) -> Any:
    """target.flat[at:at + 4] += factor * source.flat[start:start + 4], for C-ordered arrays.

    Numba vectorizes only long loops, so this emits the vector instructions as LLVM IR.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        quad = ir.VectorType(ir.DoubleType(), 4)

        def get_address(position: int) -> Any:
            array = context.make_array(signature.args[position])
            data = array(context, builder, arguments[position]).data
            return builder.bitcast(builder.gep(data, [arguments[position + 1]]), quad.as_pointer())

        factors = ir.Constant(quad, ir.Undefined)
        for lane in range(4):
            factors = builder.insert_element(factors, arguments[2], ir.IntType(32)(lane))
        product = builder.fmul(factors, builder.load(get_address(3), align=8), flags=["contract"])
        total = builder.fadd(builder.load(get_address(0), align=8), product, flags=["contract"])
        builder.store(total, get_address(0), align=8)

    return types.void(target, types.intp, types.float64, source, types.intp), generate_code


_add_quad: Any = intrinsic(_generate_add_quad)


@_compile
def evaluate_spline(
    x: Floats,
    lower: float,
    upper: float,
    intervals: int,
    cyclic: bool,
    clamped: bool,
    first: Ints,
    values: Floats,
) -> None:
    """Write each row's first nonzero B-spline to `first`, and four `values`, (rows, 4)."""
    for row in range(len(x)):
        fraction = (x[row] - lower) / (upper - lower)
        fraction = fraction - np.floor(fraction) if cyclic else fraction
        position = intervals * (min(fraction, 1.0) if fraction > 0 else 0.0)
        first[row] = min(int(position), intervals - 1)
        t = position - first[row]
        s = 1 - t
        values[row, 0] = s * s * s * (1 / 6)
        values[row, 1] = 2 / 3 - t * t * (1 - t / 2)
        values[row, 2] = 2 / 3 - s * s * (1 - s / 2)
        values[row, 3] = t * t * t * (1 / 6)
        if not (clamped or 0 <= fraction <= 1):
            # At a knot, the slopes of the three nonzero B-splines are -1/2, 0 and 1/2.
            excess, lane = (intervals * fraction - position) / 2, int(fraction > 1)
            values[row, lane] -= excess
            values[row, lane + 2] += excess


@_compile
def scatter_splines(first: Ints, values: Floats, matrix: Floats) -> None:
    """Write the output of `evaluate_spline` into the zeroed `matrix`, (rows, B-splines)."""
    for row in range(len(first)):
        for lane in range(4):
            matrix[row, first[row] + lane] = values[row, lane]


@_compile
def sum_segments(
    segments: Ints,
    slopes: Floats,
    cells: Ints,
    first: Ints,
    splines: Floats,
    coefficients: Floats,
    targets: Ints,
    totals: Floats,
) -> None:
    """Add each segment times its coefficients to `totals[targets[segment]]`; see `layout`."""
    for segment in range(len(segments)):
        offset, slope, cell, outer, inner, outer_size, inner_size = segments[segment]
        total = totals[targets[segment]]
        for row in range(len(total)):
            if cells[cell, row] < 0:
                continue
            index = offset + (cells[cell, row] * outer_size + first[outer, row]) * inner_size
            index += first[inner, row]
            value = 0.0 if inner else coefficients[index]
            for a in range(4 if outer else 1 if inner else 0):
                inner_sum = 0.0
                for b in range(4):
                    inner_sum += splines[inner, row, b] * coefficients[np.uintp(index + b)]
                value += splines[outer, row, a] * inner_sum
                index += inner_size
            total[row] += slopes[slope, row] * value


@_compile
def fill_quads(
    segments: Ints,
    lanes: Ints,
    order: Ints,
    slopes: Floats,
    cells: Ints,
    first: Ints,
    splines: Floats,
    starts: Indices,
    values: Floats,
) -> None:
    """Write the rows, in `order`, into zeroed quads. A segment begins at `lanes[segment]`."""
    for output_row, row in enumerate(order):
        for segment in range(len(segments)):
            offset, slope, cell, outer, inner, outer_size, inner_size = segments[segment]
            quad, lane = lanes[segment] >> 2, lanes[segment] & 3
            outer_index = max(cells[cell, row], 0) * outer_size + first[outer, row]
            index = offset + outer_index * inner_size + first[inner, row]
            multiplier = slopes[slope, row] if cells[cell, row] >= 0 else 0.0
            if not inner:
                starts[output_row, quad] = index - lane
                values[output_row, quad, lane] = multiplier
                continue
            for a in range(4 if outer else 1):
                starts[output_row, quad + a] = index + a * inner_size
                outer_value = multiplier * splines[outer, row, a]
                for b in range(4):
                    values[output_row, quad + a, b] = outer_value * splines[inner, row, b]


@_compile
def multiply_vector(starts: Indices, values: Floats, coefficients: Floats, result: Floats) -> None:
    """result = X coefficients."""
    rows, quads = starts.shape
    for row in range(rows):
        total = 0.0
        for quad in range(quads):
            index = np.uintp(starts[row, quad])
            for lane in range(4):
                total += values[row, quad, lane] * coefficients[index + np.uintp(lane)]
        result[row] = total


@_compile
def add_transposed(starts: Indices, values: Floats, vector: Floats, result: Floats) -> None:
    """result += X' vector."""
    rows, quads = starts.shape
    for row in range(rows):
        for quad in range(quads):
            _add_quad(result, starts[row, quad], vector[row], values, 4 * (row * quads + quad))


@_compile
def add_half_gram(starts: Indices, values: Floats, weights: Floats, half: Floats) -> None:
    """half += H, where H + H' = X' diag(weights) X."""
    rows, quads = starts.shape
    width = len(half)
    for row in range(rows):
        for left in range(quads):
            weight, left_values = weights[row], values[row, left]
            factors = (
                weight * left_values[0],
                weight * left_values[1],
                weight * left_values[2],
                weight * left_values[3],
            )
            for right in range(left, quads):
                fraction = 0.5 if right == left else 1.0
                index, source = starts[row, left] * width + starts[row, right], row * quads + right
                for lane in range(4):
                    _add_quad(
                        half, index + lane * width, fraction * factors[lane], values, 4 * source
                    )


@_compile
def add_expanded(reduced: Floats, sources: Ints, multipliers: Floats, full: Floats) -> None:
    """full[i, j] += multipliers[i] * multipliers[j] * reduced[sources[i], sources[j]]."""
    expanded = np.empty((len(reduced), len(full)))
    for reduced_row in range(len(reduced)):
        for j in range(len(full)):
            expanded[reduced_row, j] = reduced[reduced_row, np.uintp(sources[j])] * multipliers[j]
    for i in range(len(full)):
        multiplier, source, target = multipliers[i], expanded[sources[i]], full[i]
        if multiplier:
            for j in range(len(target)):
                target[j] += multiplier * source[j]
