"""The tensor graph: symbolic sizes, primitives with their builders, and autodiff.

Use it as `from tlflow import graph as g`. The primitives' modules do so too, because a gradient of one kind of
primitive is built from others.
"""

from tlflow.base.dtypes import Array, DType, Number, promote
from tlflow.graph.autodiff import gradients, total_gradients
from tlflow.graph.context import StagingContext, current_source, current_stage, staging
from tlflow.graph.facts import Condition, Facts, Requirement, at_most, same_size
from tlflow.graph.function import Function
from tlflow.graph.node import (
    Gradients,
    Node,
    Operand,
    Origin,
    Primitive,
    concrete,
    copied,
    next_serial,
    older_than,
    replay,
    topological,
)
from tlflow.graph.primitives.complex import Complex, Imaginary, complex_vjp, conjugate, from_parts, imaginary, real
from tlflow.graph.primitives.composites import Composite, choose, composite, recompute, shortcut, stop_gradient
from tlflow.graph.primitives.contraction import (
    ARITHMETIC,
    BOOLEAN,
    LOG_PLUS,
    MAX_PLUS,
    MAX_TIMES,
    MIN_PLUS,
    Contract,
    Semiring,
    contract,
)
from tlflow.graph.primitives.effects import Check, External, MultiOutput, Print, Result, check, external, print_values
from tlflow.graph.primitives.elementwise import (
    ELEMENTWISE,
    SELECT,
    Cast,
    Elementwise,
    absolute,
    add,
    as_node,
    atan2,
    bit_and,
    bit_or,
    bit_xor,
    cast,
    common_type,
    cos,
    divide,
    equal,
    erf,
    exp,
    expm1,
    floor,
    less,
    less_equal,
    log,
    log1p,
    log_add_exp,
    maximum,
    minimum,
    multiply,
    negate,
    not_equal,
    power,
    quotient,
    remainder,
    select,
    shift_left,
    shift_right,
    sin,
    sqrt,
    subtract,
    tanh,
)
from tlflow.graph.primitives.indexing import Scatter, Take, check_range, scatter, stored, take
from tlflow.graph.primitives.leaves import (
    Constant,
    Input,
    Iota,
    Literal,
    constant,
    constant_value,
    input,
    iota,
    literal,
    positions,
    size_value,
    zeros_like,
)
from tlflow.graph.primitives.loops import History, Loop, branch, loop, operand_name
from tlflow.graph.primitives.randomness import BatchRows, draw_key, fold_key, random_bits
from tlflow.graph.primitives.reductions import (
    LOG_SUM_EXP,
    MAX,
    MIN,
    PRODUCT,
    SUM,
    CumulativeSum,
    Monoid,
    Reduce,
    cumulative_sum,
    reduce,
)
from tlflow.graph.primitives.shaping import (
    broadcast,
    broadcast_shape,
    broadcast_together,
    concat,
    expect_shape,
    flip,
    narrow,
    normal_axis,
    pad,
    reshape,
    resize,
    slice_axis,
    slice_bound,
    transpose,
    unify,
    windows,
)
from tlflow.graph.primitives.views import (
    After,
    Broadcast,
    Concat,
    Pad,
    Reshape,
    Slice,
    Transpose,
    Unwindow,
    View,
    Windows,
    row_major_strides,
)
from tlflow.graph.reversal import loop_gradients
from tlflow.graph.sizes import (
    Dim,
    Shape,
    Size,
    bind,
    bounds,
    format_shape,
    is_nonnegative,
    largest,
    linear_in,
    product,
    smallest,
    substitute,
    variable,
    variables,
)
