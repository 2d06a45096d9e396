"""What annotations say about tensors, and how the size variables in them get their values."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from tlflow.lang.checker.annotations import ALIASES
from tlflow.lang.checker.context import Context
from tlflow.lang.definitions import Record
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import EACH, Claim, Constraints, Solution
from tlflow.lang.types import ELEMENTS, I64, INTEGERS


def make_constraints(
    context: Context, annotations: Sequence[tuple[str, tree.Syntax | None]], owner: Record | None = None
) -> Constraints | None:
    """The constraints of some annotated values, by title. Declares the size variables that they bind."""
    claims = [
        claim
        for at, (title, annotation) in enumerate(annotations)
        for claim in _claims(context, annotation, at, (), title)
    ]
    if not claims:
        return None
    constraints = Constraints(claims)
    axes = [(claim, axis, size) for claim in claims for axis, size in enumerate(claim.sizes or ()) if size]

    def unbound(size: tree.Expression) -> Mapping[str, tree.Path]:
        paths = [node for node in size.walk() if isinstance(node, tree.Path) and len(node.segments) == 1]
        return {path.text: path for path in paths if not context.variable(path.text)}

    for _, _, size in axes:
        for name, path in unbound(size).items():
            if owner and name in owner.fields and owner.fields[name].name in INTEGERS:
                constraints.fields[context.declare(name, I64, path)] = owner.position(name)
    # A name that stands alone is bound first, so that `[B * T, D]` may come before `[B, T]`.
    for claim, axis, size in sorted(axes, key=lambda entry: not isinstance(entry[2], tree.Path)):
        names = unbound(size)
        if names and EACH in claim.route:  # there may be no such tensor to read it from
            assert claim.sizes is not None
            claim.sizes[axis] = None
            continue
        if len(names) > 1:
            context.report(f"one size cannot give both {' and '.join(f'`{name}`' for name in names)}", size.place)
        for name, path in names.items():
            constraints.solutions.append(Solution(context.declare(name, I64, path), claim, axis))
        context.check(size, I64, "a size")
    return constraints


def _claims(
    context: Context, annotation: tree.Syntax | None, subject: int, route: tuple[int, ...], title: str
) -> Iterator[Claim]:
    if isinstance(annotation, tree.TupleType):
        for at, part in enumerate(annotation.parts):
            yield from _claims(context, part, subject, (*route, at), f"part {at} of {title}")
    if not isinstance(annotation, tree.Path) or not (arguments := annotation.segments[-1].arguments):
        return
    if (name := context.builtin_name(annotation)) in ("Vec", "Option"):
        yield from _claims(context, arguments[0], subject, (*route, EACH), title)
    elif name == "Tensor":
        element = ALIASES.get(arguments[0].text, arguments[0].text) if isinstance(arguments[0], tree.Path) else None
        claim = Claim(subject, route, title, annotation.place, element if element in ELEMENTS else None, None, None)
        if isinstance(shape := arguments[-1], tree.Sizes):
            claim.sizes = [None if isinstance(size, tree.Path) and size.text == "_" else size for size in shape.sizes]
            claim.rank = len(claim.sizes)
        elif isinstance(shape, tree.Literal):
            claim.rank = int(shape.value) or None
        yield claim
