"""example.c, which calls one of a library's functions on each line of its input."""

from __future__ import annotations

import textwrap
from string import Template

from tlflow import graph as g
from tlflow.export.library import c_text
from tlflow.export.library.header import count_macro
from tlflow.export.library.interface import runtime_text
from tlflow.export.library.platforms import Platform
from tlflow.export.library.routines import ArrayArgument, Routine

_EACH = "for (size_t k = 0; k < sizeof $array / sizeof *$array; k++)"
_COPY = _EACH + " $array[k] = ($type)*next++;"
_COPY_INTEGERS = (
    _EACH
    + """ {
    if (!(*next >= $lowest && *next < $limit && *next == floor(*next))) {
        fprintf(stderr, "line %ld: %.17g does not fit in $type\\n", number, *next);
        return 1;
    }
    $array[k] = ($type)*next++;
}"""
)
_VALUES = _EACH + ' printf(k ? "\\t%.9g" : "%.9g", (double)$array[k]);'
_LABELS = """\
/* The predicted class at each position. */
for (size_t first = 0; first < sizeof $array / sizeof *$array; first += $width) {
    const $type *logits = $array + first;
    $choice
    if (first) printf("\\t");
    printf($best);
}"""
_SOFTMAX = """\
/* The predicted class, and then the probability of each. */
const $type *logits = $array;
$choice
double total = 0;
for (int k = 0; k < $classes; k++) total += exp($array[k] - $array[best]);
printf($best);
for (int k = 0; k < $classes; k++) printf("\\t%.9g", exp($array[k] - $array[best]) / total);"""
_SIGMOID = """\
/* The predicted class, and then the probability of each. */
const $type *logits = $array;
$choice
printf($best);
printf("\\t%.9g\\t%.9g", 1 / (1 + exp($array[0])), 1 / (1 + exp(-$array[0])));"""
_LIKELIEST = "int best = 0;\nfor (int k = 1; k < {classes}; k++) best = logits[k] > logits[best] ? k : best;"
_SIGMOIDS = "/* The probability of each label. */\n" + _VALUES.replace("(double)$array[k]", "1 / (1 + exp(-$array[k]))")


def example(name: str, routine: Routine, named_classes: int, platform: Platform, decides: bool) -> str:
    """`decides` is whether the header applies a threshold."""
    sizes = ", ".join(extent.name for extent in routine.sizes)
    counts = {x: f"{count_macro(name, routine, x)}({sizes})" for x in routine.arguments}
    inputs = [x for x in routine.arguments if not x.is_output]
    return Template(runtime_text("example.c")).substitute(
        name=name,
        library=platform.library_file(name),
        origin=platform.origin,
        function=f"{name}_{routine.name}",
        sizes=", ".join(f"{extent.name} = {extent.usual}" for extent in routine.sizes),
        size_names=sizes,
        arrays="\n".join(f"    static {c_text.TYPES[x.dtype]} {x.name}[{count}];" for x, count in counts.items()),
        array_names=", ".join(x.name for x in routine.arguments),
        count=" + ".join(counts[x] for x in inputs),
        copies="\n".join(map(_copy, inputs)),
        prints="\n".join(_print(name, x, named_classes, decides) for x in routine.arguments if x.is_output),
    )


def _copy(array: ArrayArgument) -> str:
    if array.dtype.is_float:
        return _statements(_COPY, array)
    return _statements(_COPY_INTEGERS, array, lowest=float(array.dtype.lowest), limit=float(array.dtype.highest + 1))


def _print(name: str, output: ArrayArgument, named_classes: int, decides: bool) -> str:
    width = output.shape[-1] if output.shape else 1
    if output.meaning == "classes":
        template = _SOFTMAX if len(output.shape) == 2 else _LABELS
    elif output.meaning == "binary":
        template, width = (_SIGMOID if g.product(output.shape[1:]) == 1 else _SIGMOIDS), 2
    else:
        template = _VALUES
    named_classes = named_classes if isinstance(width, int) and named_classes <= width else 0
    best = f'"%s", {name}_classes[best]' if named_classes else '"%d", best'
    choice = (
        "int best = logits[0] > 0;" if output.meaning == "binary" else _LIKELIEST.format(classes=named_classes or width)
    )
    choice = f"int best = {name}_decide(logits);" if decides else choice
    choice = choice.replace("\n", "\n    ") if template is _LABELS else choice
    fields = {"width": width, "classes": named_classes or width, "best": best, "choice": choice}
    return _statements(template + '\nprintf("\\n");', output, **fields)


def _statements(template: str, array: ArrayArgument, **fields: object) -> str:
    return textwrap.indent(
        Template(template).substitute(fields, array=array.name, type=c_text.TYPES[array.dtype]), " " * 8
    )
