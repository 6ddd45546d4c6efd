"""A numba type for a SIMD vector of LANES single-precision numbers.

LLVM compiles this type to the CPU's vector instructions; `benchmarks/unitedmet_lanes.py` measures
the gain over plain numba. numba's cache depends only on the file that holds a compiled function,
so delete `__pycache__` after editing this one.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
FLOATS, INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
MANTISSA_BITS, EXPONENT_BIAS = INTEGERS([23] * LANES), INTEGERS([127] * LANES)


class Lanes(types.Type):
    """The numba type of a vector."""


lanes = Lanes("Lanes")
register_model(Lanes)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, FLOATS)
)


def _broadcast(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == lanes:
        return value
    number = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(FLOATS(None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, INTEGERS(None))


def _define_elementwise(emit: Callable[..., Any]) -> Any:
    """Make `emit(builder, *vectors)` callable in compiled code. Scalars are broadcast."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, *pair) for pair in pairs))

    if emit.__code__.co_argcount == 2:
        return intrinsic(lambda _, a: (lanes(a), generate))
    return intrinsic(lambda _, a, b: (lanes(a, b), generate))


fill = _define_elementwise(lambda builder, a: a)
maximum = _define_elementwise(
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
)
minimum = _define_elementwise(
    lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b)
)


@_define_elementwise
def truncate(builder: Any, a: Any) -> Any:
    """Round a toward zero."""
    return builder.sitofp(builder.fptosi(a, INTEGERS), FLOATS)


@_define_elementwise
def exp2(builder: Any, a: Any) -> Any:
    """Compute 2ᵃ, for an integer a from −126 to 127."""
    biased = builder.add(builder.fptosi(a, INTEGERS), EXPONENT_BIAS)
    return builder.bitcast(builder.shl(biased, MANTISSA_BITS), FLOATS)


@_define_elementwise
def extract_exponent(builder: Any, a: Any) -> Any:
    """Compute ⌊log₂ a⌋, for positive a."""
    biased = builder.lshr(builder.bitcast(a, INTEGERS), MANTISSA_BITS)
    return builder.sitofp(builder.sub(biased, EXPONENT_BIAS), FLOATS)


def _overload_operators(symbols: tuple[Any, ...], instruction: str) -> None:
    # "contract" lets a multiplication and an addition become one instruction.
    apply = _define_elementwise(
        lambda builder, a, b: getattr(builder, instruction)(a, b, "", ["contract"])
    )
    for symbol in symbols:
        overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if lanes in (a, b) else None)


_overload_operators((operator.add, operator.iadd), "fadd")
_overload_operators((operator.sub, operator.isub), "fsub")
_overload_operators((operator.mul, operator.imul), "fmul")
_overload_operators((operator.truediv,), "fdiv")


def _get_row_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return cgutils.gep(builder, builder.bitcast(array.data, FLOATS.as_pointer()), values[1])


@intrinsic
def load(_: Any, array: Any, row: Any) -> Any:
    """Load a row of a contiguous float32 array that is LANES wide. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(
            _get_row_pointer(context, builder, signature, values), align=4, typ=FLOATS
        )

    return lanes(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    """Store a row of a contiguous float32 array that is LANES wide. Bounds are not checked."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _get_row_pointer(context, builder, signature, values), align=4)

    return types.void(array, types.intp, lanes), generate
