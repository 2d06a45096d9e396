"""Checking blocks, bindings, assignments and control flow."""

from __future__ import annotations

from collections.abc import Sequence

from tlflow.lang import limits
from tlflow.lang.checker.calls import check_method_call
from tlflow.lang.checker.constraints import make_constraints
from tlflow.lang.checker.context import Context, fits, rule
from tlflow.lang.checker.equations import as_index_equation
from tlflow.lang.checker.expressions import check_condition, operation_type
from tlflow.lang.checker.overloads import overloaded_type, overloads_of
from tlflow.lang.checker.paths import methods_of, prelude_methods
from tlflow.lang.checker.patterns import check_pattern, uncovered
from tlflow.lang.definitions import Record
from tlflow.lang.overloading import INDEX, SET_INDEX
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import Variable
from tlflow.lang.types import I64, IGNORED, NEVER, NUMBER, NUMBERS, UNIT, UNKNOWN, Type, is_open, promote, unify


@rule(tree.Block)
def _block(context: Context, block: tree.Block, expected: Type | None) -> Type:
    if not block.statements:
        return UNIT
    *others, last = block.statements
    with context.scope():
        kinds = [context.infer(statement, IGNORED) for statement in others]
        if NEVER in kinds:
            context.infer(last, IGNORED)
            return NEVER
        kind = context.infer(last, expected)
    block.place = last.place  # a mistake in the block's value is shown there
    return UNIT if expected is IGNORED and kind != NEVER else kind


@rule(tree.Let)
def _let(context: Context, let: tree.Let, expected: Type | None) -> Type:
    title = f"`{let.pattern.name}`" if isinstance(let.pattern, tree.Binding) else "this value"
    let.value = as_index_equation(context, let.value)
    if let.annotation:
        kind = context.resolve(let.annotation)
        context.check(let.value, kind, title)
        _check_length(context, let.annotation, let.value)
        owner = context.variables["self"].type.definition if "self" in context.variables else None
        let.constraints = make_constraints(
            context, [(title, let.annotation)], owner if isinstance(owner, Record) else None
        )
        let.receiver = context.variables.get("self")
    else:
        kind = context.infer(let.value)
    _bind(context, "let", let, kind)
    return UNIT


def _bind(context: Context, keyword: str, node: tree.Let | tree.For, kind: Type) -> None:
    check_pattern(context, node.pattern, kind)
    if missing := uncovered([node.pattern]):
        context.report(f"`{keyword}` needs a pattern that always matches, and this one misses `{missing}`", node.place)


def _check_length(context: Context, annotation: tree.Syntax, value: tree.Expression) -> None:
    if isinstance(annotation, tree.ArrayType) and isinstance(value, tree.Brackets):
        if isinstance(annotation.length, tree.Literal) and annotation.length.value != len(value.parts):
            context.report(f"expected {annotation.length.value} elements, found {len(value.parts)}", value.place)
        for part in value.parts:
            _check_length(context, annotation.element, part)


@rule(tree.Assign)
def _assign(context: Context, assign: tree.Assign, expected: Type | None) -> Type:
    target = root = assign.target
    kind = context.infer(target)
    while isinstance(root, tree.Member | tree.Index):
        root = root.owner
        if isinstance(root, tree.Index) and root.is_slicing:
            context.report("this slice is a copy; assign with one pair of brackets, as in `x[0, 1:] = v`", root.place)
    variable = root.meaning if isinstance(root, tree.Path) else None
    if isinstance(variable, Variable):
        _check_mutable(context, variable, root, rebinds=_rebinds(target))
    elif root is target and not is_open(kind):
        context.report("only a variable, a field or an element can be assigned", target.place)
    if isinstance(target, tree.Member) and target.owner.type.known().name == "()" and not _is_place(target.owner):
        context.report("only a variable, a field or an element can be assigned", target.place)
    if isinstance(target, tree.Index):
        _check_settable(context, target, kind)
    if not assign.operator:
        is_slicing = isinstance(target, tree.Index) and target.is_slicing
        context.check(assign.value, Type("Operand") if is_slicing else kind)
        return UNIT
    found = context.infer(assign.value, kind if kind.name in ("f32", "f64") else None)
    if overloaded_type(context, f"{assign.operator}=", [kind, found]):
        return UNIT
    if not fits(result := operation_type(context, assign.operator, kind, found, assign), kind):
        context.report(f"`{assign.operator}=` would turn {kind} into {result}", assign.place)
    return UNIT


def _check_settable(context: Context, target: tree.Index, element: Type) -> None:
    owner = target.owner.type.known()
    operands = [owner, *(subscript.type for subscript in target.subscripts), element]
    if overloads_of(context, owner, INDEX) and not overloaded_type(context, SET_INDEX, operands):
        hint = f"`impl IndexMut for {owner}` with a method `set`, which takes the subscripts and the value, allows it"
        context.report(f"an element of {owner} cannot be assigned", target.place, hint)


def _is_place(expression: tree.Expression) -> bool:
    return isinstance(expression, tree.Path | tree.Member | tree.Index)


def _rebinds(target: tree.Expression) -> bool:
    """Whether assigning this changes the variable at its root, rather than something that the variable points to."""
    while isinstance(target, tree.Member) and target.owner.type.known().name == "()":
        target = target.owner
    return isinstance(target, tree.Path)


def _check_mutable(context: Context, variable: Variable, where: tree.Syntax, rebinds: bool) -> None:
    if not variable.mutable:
        line = variable.declaration.place.line
        hint = [f"write `mut {variable.name}` on line {line}"] if isinstance(variable.declaration, tree.Binding) else []
        context.report(f"`{variable.name}` is not `mut`, so it cannot be assigned", where.place, *hint)
    outside = [body for body in context.bodies if body.first_serial > variable.serial]
    if any(body.kind == "a comprehension" for body in outside):
        context.report(f"a comprehension cannot assign `{variable.name}`, which is declared outside it", where.place)
    elif outside and rebinds:
        variable.shared = True


def _join(context: Context, branches: Sequence[tree.Expression], expected: Type | None) -> Type:
    """The type of whichever branch is taken. Their own types have been found."""
    kinds = [branch.type.known() for branch in branches if branch.type.known() != NEVER]
    if not kinds:
        return NEVER
    if expected is IGNORED or (expected is None and UNIT in kinds):
        return UNIT
    joined = kinds[0]
    for kind in kinds[1:]:
        if joined.name in NUMBERS and kind.name in NUMBERS:
            joined = Type(promote(joined.name, kind.name))
        elif kind == NUMBER and unify(joined, kind):
            joined = kind
    if expected is not None and not all(unify(kind, joined, solve=False) for kind in kinds):
        joined = expected
    for branch in branches:
        context.convert(branch, joined, "this branch")
    return joined


@rule(tree.If)
def _if(context: Context, branch: tree.If, expected: Type | None) -> Type:
    check_condition(context, branch.condition)
    if branch.otherwise is None:
        context.infer(branch.then, IGNORED)
        return UNIT
    context.infer(branch.then, expected)
    context.infer(branch.otherwise, expected)
    return _join(context, [branch.then, branch.otherwise], expected)


@rule(tree.Match)
def _match(context: Context, match: tree.Match, expected: Type | None) -> Type:
    subject, before = context.infer(match.subject), len(context.loader.errors)
    for arm in match.arms:
        with context.scope():
            check_pattern(context, arm.pattern, subject)
            if arm.guard:
                check_condition(context, arm.guard)
            context.infer(arm.body, expected)
    is_sound = not any(
        error.place and error.place[:3] == node.place[:3]
        for error in context.loader.errors[before:]
        for arm in match.arms
        for node in arm.pattern.walk()
    )
    if is_sound and (missing := uncovered([arm.pattern for arm in match.arms if arm.guard is None])):
        context.report(f"this `match` has no arm for `{missing}`", match.place)
    return _join(context, [arm.body for arm in match.arms], expected)


def _loop_body(context: Context, loop: tree.While | tree.For) -> bool:
    """Check the body, and say whether it has a `break`."""
    loops = context.bodies[-1].loops
    loops.append(False)
    if len(loops) == limits.NESTED_LOOPS + 1:
        context.report(f"loops are nested more than {limits.NESTED_LOOPS} deep; move some to a function", loop.place)
    context.infer(loop.body, IGNORED)
    return loops.pop()


@rule(tree.While)
def _while(context: Context, loop: tree.While, expected: Type | None) -> Type:
    if loop.condition:
        check_condition(context, loop.condition)
    endless = loop.condition is None or (isinstance(loop.condition, tree.Literal) and loop.condition.value is True)
    return UNIT if _loop_body(context, loop) or not endless else NEVER


def _element_type(context: Context, loop: tree.For) -> Type:
    source = loop.source
    kind = context.infer(source)
    is_sequence = kind.name in ("Vec", "Array", "Range", "Tensor")
    if not is_sequence and "iter" in methods_of(context, kind) | prelude_methods(context, kind):
        method = tree.Member(source.place, source, "iter")
        loop.source = call = tree.Call(source.place, method, [])
        call.type = check_method_call(context, call, method, kind, None)
        kind = call.type.known()
    if kind.name in ("Vec", "Array"):
        return kind.arguments[0]
    if kind.name in ("Range", "Tensor") or is_open(kind):
        return {"Range": I64, "Tensor": NUMBER}.get(kind.name, UNKNOWN)
    return context.report(f"`for` runs over a range, a Vec or a 1-D tensor, not {kind}", source.place)


@rule(tree.For)
def _for(context: Context, loop: tree.For, expected: Type | None) -> Type:
    element = _element_type(context, loop)
    with context.scope():
        _bind(context, "for", loop, element)
        _loop_body(context, loop)
    return UNIT


@rule(tree.Jump)
def _jump(context: Context, jump: tree.Jump, expected: Type | None) -> Type:
    body = context.bodies[-1]
    if jump.keyword != "return":
        if not body.loops:
            context.report(f"`{jump.keyword}` is outside any loop", jump.place)
        elif jump.keyword == "break":
            body.loops[-1] = True
    elif body.result is None:
        context.report(f"`return` has no meaning in {body.kind}", jump.place)
    elif jump.value:
        context.check(jump.value, body.result, "the result")
    elif not unify(body.result, UNIT):
        context.report(f"this `return` needs a value of type {body.result}", jump.place)
    return NEVER
