"""A plugin that makes a CPU round as a TPU does: see tpu_rounding.flags.

A TPU rounds the float32 inputs of each product to bfloat16 and sums in float32, unless the product
asks for a higher precision. Here that is put into the lowering, so gradients get it too.
"""

import jax
from jax._src.interpreters import mlir


def round_inputs_of(primitive) -> None:
    plain = mlir._platform_specific_lowerings["cpu"].get(primitive, mlir._lowerings[primitive])
    rounded = mlir.lower_fun(lambda *xs: [jax.lax.reduce_precision(x, 8, 7) for x in xs])

    def lower(context, *inputs, precision, **options):
        are_floats = all(x.dtype == "float32" for x in context.avals_in)
        if are_floats and precision in (None, (jax.lax.Precision.DEFAULT,) * 2):
            inputs = rounded(context.replace(primitive=None, avals_out=context.avals_in), *inputs)
        return plain.rule(context, *inputs, precision=precision, **options)

    mlir.register_lowering(primitive, lower, platform="cpu")


round_inputs_of(jax.lax.dot_general_p)
round_inputs_of(jax.lax.conv_general_dilated_p)
