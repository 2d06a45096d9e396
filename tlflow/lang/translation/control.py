"""Translating blocks, patterns and control flow.

Under `tlflow run` these become Python's own statements. In a model a condition or a count may be unknown, so each
side of an `if` and each body of a loop becomes a function, which the evaluator calls as it sees fit. Such a function
takes the variables that it assigns, and returns them after its value. Code that jumps out stays a plain statement.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from tlflow.lang.analysis import assigned_variables, free_variables, has_value, kind_of, reachable
from tlflow.lang.builtins.table import Builtin
from tlflow.lang.definitions import NONE
from tlflow.lang.frames import PART
from tlflow.lang.syntax import tree
from tlflow.lang.syntax.notes import Variable
from tlflow.lang.translation import hooks, operators
from tlflow.lang.translation.bounds import stated_bound
from tlflow.lang.translation.constraints import enforce_on
from tlflow.lang.translation.writer import Ending, PythonWriter, local_name, rule
from tlflow.lang.types import NEVER

_LONGEST_CHAIN = 64  # of `elif`s, which Python nests


def _jumps(node: tree.Syntax | None, in_loop: bool = False) -> set[str]:
    """The keywords by which control can leave this node."""
    if node is None or isinstance(node, tree.Closure):
        return set()
    found = {"return"} if isinstance(node, tree.Propagate) else set()
    if isinstance(node, tree.Jump) and (node.keyword == "return" or not in_loop):
        found.add(node.keyword)
    in_loop = in_loop or isinstance(node, tree.For | tree.While)
    return found.union(*(_jumps(child, in_loop) for child in node.children()))


def _state(writer: PythonWriter, *parts: tree.Syntax) -> tuple[list[str], list[str]]:
    """Of the variables that these use from outside: those that they assign, and the others."""
    used = free_variables(*parts)
    assigned = [variable for variable in assigned_variables(*parts) if not writer.is_boxed(variable)]
    return list(map(local_name, assigned)), [writer.holder(variable) for variable in used if variable not in assigned]


# Blocks and bindings


@rule(tree.Block)
def _block(writer: PythonWriter, block: tree.Block) -> ast.expr | None:
    for statement in block.statements[: -1 if has_value(block) else None]:
        writer.effect(statement)
    return writer.value(block.statements[-1]) if has_value(block) else None


@rule(tree.Let)
def _let(writer: PythonWriter, let: tree.Let) -> None:
    if isinstance(let.pattern, tree.TuplePattern) and isinstance(let.value, tree.Tuple) and not let.constraints:
        for pattern, part in zip(let.pattern.parts, let.value.parts):  # the tuple would keep its tensors alive
            _let(writer, tree.Let(let.place, pattern, None, part))
        return
    if not writer.staged:
        hooks.before_let(writer, let)
    value = writer.value(let.value)
    if let.constraints:
        value = enforce_on(writer, let.constraints, value, let.receiver)
    _bind(
        writer,
        let.pattern,
        value if isinstance(let.pattern, tree.Binding) and let.pattern.variable else writer.saved(value),
    )


def _parts(writer: PythonWriter, pattern: tree.Pattern, value: ast.expr) -> Iterator[tuple[tree.Pattern, ast.expr]]:
    parts = list(enumerate(pattern.parts)) if isinstance(pattern, tree.TuplePattern) else []
    if isinstance(pattern, tree.RecordPattern):
        parts = [(pattern.path.meaning.position(field.name), field.pattern) for field in pattern.fields]
    return ((part, writer.py("VALUE[AT]", VALUE=value, AT=writer.constant(at))) for at, part in parts)


def _bind(writer: PythonWriter, pattern: tree.Pattern, value: ast.expr) -> None:
    if isinstance(pattern, tree.Binding) and pattern.variable:
        writer.declare(pattern.variable, value)
    for part, inner in _parts(writer, pattern, value):
        _bind(writer, part, inner)


def _tests(writer: PythonWriter, pattern: tree.Pattern, value: ast.expr) -> list[ast.expr]:
    """What must all hold for the pattern to match."""
    tests = []
    record = pattern.path.meaning if isinstance(pattern, tree.RecordPattern) else None
    if isinstance(pattern, tree.Binding) and pattern.is_none:
        record = NONE.record
    if record and record.enum:
        tests.append(writer.py("type(VALUE) is CLASS", VALUE=value, CLASS=writer.constant(record.values)))
    elif isinstance(pattern, tree.LiteralPattern):
        template = "rt.truth(rt.binary('==', VALUE, LITERAL))" if writer.staged else "VALUE == LITERAL"
        tests.append(writer.py(template, VALUE=value, LITERAL=writer.value(pattern.literal)))
    elif isinstance(pattern, tree.Alternatives):
        options = [_all(writer, _tests(writer, option, value)) for option in pattern.options]
        tests.append(writer.py("False or OPTIONS", OPTIONS=options))
    return tests + [test for part, inner in _parts(writer, pattern, value) for test in _tests(writer, part, inner)]


def _all(writer: PythonWriter, tests: list[ast.expr]) -> ast.expr:
    return writer.py("True and TESTS", TESTS=tests) if tests else writer.constant(True)


# Branches


def _into(writer: PythonWriter, result: str | None, expression: tree.Expression | None) -> list[ast.stmt]:
    with writer.nested() as statements:
        if result and expression:
            writer.emit("RESULT = VALUE", RESULT=result, VALUE=writer.value(expression))
        elif expression:
            writer.effect(expression)
    return statements


def _result(writer: PythonWriter, name: str | None) -> ast.expr | None:
    return writer.py("NAME", NAME=name) if name else None


@rule(tree.If)
def _if(writer: PythonWriter, branch: tree.If) -> ast.expr | None:
    result = writer.temporary() if has_value(branch) else None
    sides = (branch.then, branch.otherwise)
    if writer.staged and not any(map(_jumps, sides)):
        return _staged_if(writer, branch, result)
    test = operators.test(writer, branch.condition)
    then, otherwise = (_into(writer, result, side) for side in sides)
    writer.emit(
        "if TEST:\n THEN\nelse:\n OTHERWISE" if otherwise else "if TEST:\n THEN",
        TEST=test,
        THEN=then,
        OTHERWISE=otherwise,
    )
    return _result(writer, result)


def _staged_if(writer: PythonWriter, branch: tree.If, result: str | None) -> ast.expr | None:
    condition = writer.saved(writer.value(branch.condition))
    assigned, read = _state(writer, *filter(None, (branch.then, branch.otherwise)))
    sides = []
    for side in (branch.then, branch.otherwise):
        body = _into(writer, result, side)
        with writer.nested() as end:
            writer.emit("return (VALUE, ASSIGNED)", VALUE=result or writer.constant(None), ASSIGNED=assigned)
        sides.append(writer.define(PART, assigned, body + end))
    writer.emit(
        "(VALUE, ASSIGNED) = rt.branch(CONDITION, SIDES, (ASSIGNED,), (READ,))",
        VALUE=result or writer.temporary(),
        CONDITION=condition,
        SIDES=sides,
        ASSIGNED=assigned,
        READ=read,
    )
    return _result(writer, result)


@rule(tree.Match)
def _match(writer: PythonWriter, match: tree.Match) -> ast.expr | None:
    subject = writer.saved(writer.value(match.subject))
    result = writer.temporary() if has_value(match) else None
    is_chain = len(match.arms) <= _LONGEST_CHAIN and not any(arm.guard for arm in match.arms)
    waiting = writer.temporary()
    arms = []
    for arm in match.arms:
        with writer.nested() as body:
            _bind(writer, arm.pattern, subject)
            if is_chain:
                writer.statements += _into(writer, result, arm.body)
            else:
                guard = operators.test(writer, arm.guard) if arm.guard else writer.constant(True)
                taken = _into(writer, result, arm.body)
                writer.emit("if GUARD:\n WAITING = False\n TAKEN", GUARD=guard, WAITING=waiting, TAKEN=taken)
        arms.append((_all(writer, _tests(writer, arm.pattern, subject)), body))
    if not is_chain:
        writer.emit("WAITING = True", WAITING=waiting)
        for test, body in arms:
            writer.emit("if WAITING and TEST:\n BODY", WAITING=waiting, TEST=test, BODY=body)
        return _result(writer, result)
    chain = arms[-1][1]  # the checker has shown that some arm matches
    for test, body in reversed(arms[:-1]):
        with writer.nested() as longer:
            writer.emit("if TEST:\n BODY\nelse:\n REST", TEST=test, BODY=body, REST=chain)
        chain = longer
    writer.statements += chain
    return _result(writer, result)


# Loops


def _iteration(writer: PythonWriter, body: tree.Expression, on_continue: ast.expr | None = None) -> None:
    outer, writer.on_continue = writer.on_continue, on_continue
    if writer.staged:
        writer.emit("rt.count_iteration()")
    writer.effect(body)
    writer.on_continue = outer


def _settling(
    writer: PythonWriter, loop: tree.While | tree.For, body: list[ast.stmt], item: str = ""
) -> list[ast.stmt]:
    """The body, which now begins by running the tensor work of earlier iterations, if there is enough of it.

    It first lets go of those iterations' variables, so that their tensors need never be stored.
    """
    if writer.staged or not any(map(_may_use_tensors, reachable(loop))):
        return body
    due = writer.temporary()
    # What comes before a training loop runs on its own, so that the first step compiles like the others.
    trains = "Tensor.backward" in map(_builtin_name, reachable(loop))
    writer.emit("DUE = rt.settle()" if trains else "DUE = rt.next_due()", DUE=due)
    names = (node for statement in body for node in ast.walk(statement) if isinstance(node, ast.Name))
    own = {name.id for name in names if isinstance(name.ctx, ast.Store)} - set(map(local_name, free_variables(loop)))
    with writer.nested() as release:
        for name in sorted(own - {item}):
            writer.emit("NAME = None", NAME=name)
    with writer.nested() as head:
        writer.emit("if rt.work >= DUE:\n RELEASE\n DUE = rt.settle()", DUE=due, RELEASE=release)
    return head + body


def _may_use_tensors(node: tree.Syntax) -> bool:
    if isinstance(node, tree.Call) and (node.target is None or _builtin_name(node).startswith("Param::")):
        return True
    return hasattr(node, "type") and node.type.known().name in ("Tensor", "Fn", "_")


def _builtin_name(node: tree.Syntax) -> str:
    return node.target.name if isinstance(node, tree.Call) and isinstance(node.target, Builtin) else ""


@rule(tree.While)
def _while(writer: PythonWriter, loop: tree.While) -> None:
    if writer.staged and loop.condition and not _jumps(loop.condition) and _jumps(loop.body) <= {"continue"}:
        return _staged_while(writer, loop.condition, loop.body)
    head = [] if writer.staged else hooks.for_loop_head(writer, loop)
    with writer.nested() as needed:
        test = operators.test(writer, loop.condition) if loop.condition else writer.constant(True)
    with writer.nested() as body:
        _iteration(writer, loop.body)
    template = "while True:\n HEAD\n NEEDED\n if not TEST:\n  break\n BODY"
    writer.emit(template, HEAD=head, NEEDED=needed, TEST=test, BODY=_settling(writer, loop, body))


def _staged_while(writer: PythonWriter, condition: tree.Expression, body: tree.Expression) -> None:
    assigned, read = _state(writer, condition, body)
    bound = stated_bound(condition, body)
    parts = []
    for expression in (condition, bound):
        with writer.nested() as statements:
            value = writer.value(expression) if expression else writer.constant(None)
            writer.emit("return (VALUE, ASSIGNED)", VALUE=value, ASSIGNED=assigned)
        parts.append(writer.define(PART, assigned, statements))
    with writer.nested() as statements:
        _iteration(writer, body, writer.py("(ASSIGNED,)", ASSIGNED=assigned))
        writer.emit("return (ASSIGNED,)", ASSIGNED=assigned)
    parts.append(writer.define(PART, assigned, statements))
    writer.emit("(ASSIGNED,) = rt.loop_while(PARTS, (ASSIGNED,), (READ,))", ASSIGNED=assigned, PARTS=parts, READ=read)


@rule(tree.For)
def _for(writer: PythonWriter, loop: tree.For) -> None:
    ending, source = writer.ending, writer.value(loop.source)
    variable: Variable | None = getattr(loop.pattern, "variable", None)
    item = local_name(variable) if variable and not variable.shared else writer.temporary()
    is_function = writer.staged and _jumps(loop.body) <= {"continue"}
    assigned, read = _state(writer, loop.pattern, loop.body) if is_function else ([], [])
    with writer.nested() as body:
        if not variable or variable.shared:
            _bind(writer, loop.pattern, writer.py("ITEM", ITEM=item))
        _iteration(writer, loop.body, writer.py("(ASSIGNED,)", ASSIGNED=assigned) if is_function else None)
        if is_function:
            writer.emit("return (ASSIGNED,)", ASSIGNED=assigned)
    if is_function:
        source = writer.saved(source)
        template = "(ASSIGNED,) = rt.loop(SOURCE, BODY, (ASSIGNED,), (READ,))"
        writer.emit(
            template, ASSIGNED=assigned, SOURCE=source, BODY=writer.define(PART, [item, *assigned], body), READ=read
        )
    elif writer.staged:
        writer.emit("for ITEM in rt.iterate(SOURCE):\n BODY", ITEM=item, SOURCE=source, BODY=body)
    else:
        items = writer.saved(source if kind_of(loop.source) == "Range" else writer.py("rt.iterate(X)", X=source))
        iterator, writer.ending = writer.saved(writer.py("iter(ITEMS)", ITEMS=items)), ending
        parts = {"F": writer.constant(hooks.remaining), "ITEMS": items, "ITERATOR": iterator, "ITEM": item}
        head = hooks.for_loop_head(writer, loop, writer.py("F(ITEMS, ITERATOR, ITEM)", **parts))
        body = _settling(writer, loop, body, item)
        writer.emit("for ITEM in ITERATOR:\n HEAD\n BODY", ITEM=item, ITERATOR=iterator, HEAD=head, BODY=body)
        writer.emit("ITEMS = None", ITEMS=items)  # a copy of a Vec would keep its tensors alive


@rule(tree.Jump)
def _jump(writer: PythonWriter, jump: tree.Jump) -> None:
    if jump.keyword == "return":
        finish(writer, [jump.value] if jump.value else [], is_wanted=True, may_branch=False)
    elif jump.keyword == "continue" and writer.on_continue:
        writer.emit("return STATE", STATE=writer.on_continue)
    else:
        writer.emit(jump.keyword)


# The end of a function


def finish(
    writer: PythonWriter, statements: Sequence[tree.Expression], is_wanted: bool, may_branch: bool = True
) -> None:
    """Emit the last statements of a function, and return the value of the last one if it is wanted.

    In a model, `if c { return a; } rest` becomes `if c { a } else { rest }`, so that `c` may be unknown.
    """
    for at, statement in enumerate(statements):
        rest = statements[at + 1 :]
        if isinstance(statement, tree.Block) and not rest and not statement.converted:
            return finish(writer, statement.statements, is_wanted, may_branch)
        if writer.staged and may_branch and isinstance(statement, tree.If) and _returns_early(statement, bool(rest)):
            return _finish_either_way(writer, statement, rest, is_wanted)
        writer.ending = Ending(statement, rest, is_wanted)
        if rest or not is_wanted or statement.type.known() == NEVER:
            writer.effect(statement)
            continue
        with writer.at(statement.place):
            value = writer.value(statement)
            if writer.on_return:
                value = enforce_on(writer, writer.on_return[0], value, writer.on_return[1])
            return writer.emit("return VALUE", VALUE=value)
    writer.emit("return None")


def _returns_early(branch: tree.If, has_rest: bool) -> bool:
    sides = [side for side in (branch.then, branch.otherwise) if side]
    if branch.converted or not any(map(_jumps, sides)):
        return False
    return not has_rest or any(side.type.known() == NEVER for side in sides)


def _finish_either_way(writer: PythonWriter, branch: tree.If, rest: Sequence[tree.Expression], is_wanted: bool) -> None:
    with writer.at(branch.place):
        condition = writer.saved(writer.value(branch.condition))
        assigned, read = _state(writer, *filter(None, (branch.then, branch.otherwise)), *rest)
        sides = []
        for side in (branch.then, branch.otherwise):
            ends = side is not None and side.type.known() == NEVER
            with writer.nested() as body:
                finish(writer, [*([side] if side else []), *(() if ends else rest)], is_wanted)
            sides.append(writer.define(PART, assigned, body))
        template = "return rt.branch_to_end(CONDITION, SIDES, (ASSIGNED,), (READ,))"
        writer.emit(template, CONDITION=condition, SIDES=sides, ASSIGNED=assigned, READ=read)
