import numpy as np
import pytest
from scipy import special

from tests.ops.harness import Case, evaluate, gradient, normal, positive
from tlflow import graph as g
from tlflow.base.errors import TlflowError
from tlflow.ops.einsum import SEMIRINGS, einsum
from tlflow.ops.products import dot_general

SIZES = dict(zip("bijklmz1", (2, 3, 4, 5, 2, 3, 0, 1)))


def operands(shapes, sample=normal):
    return [sample(*(SIZES[c] for c in part)) + 0.1 * k for k, part in enumerate(shapes.split(","))]


@pytest.mark.parametrize(
    ("spec", "shapes"),
    [
        ("ij,jk->ki", "ij,jk"),
        ("kj, ji", "kj,ji"),
        ("ij->", "ij"),
        ("ii", "ii"),
        ("iji->ji", "iji"),
        ("iii,i->i", "iii,i"),
        ("i,j->ij", "i,j"),
        (",ij->j", ",ij"),
        ("ij,kl->i", "ij,kl"),
        ("ij,ij->ij", "i1,1j"),
        ("...ij,...jk->...ik", "b1ij,ljk"),
        ("i...,...", "ibl,l"),
        ("bi,bj,bk->b", "bi,bj,bk"),
        ("ij,jk,kl,lm,mi->", "ij,jk,kl,lm,mi"),
        ("ij,jk,kl->li", "iz,zk,kl"),
        ("ij,jk", "11,11"),
    ],
)
def test_einsum(spec, shapes, engine):
    Case(lambda *xs: einsum(spec, xs), lambda *xs: np.einsum(spec, *xs), operands(shapes), symbolic=(3,)).check(engine)


def test_dot_general(engine):
    Case(
        lambda a, b: dot_general(a, b, [-1, 1], [0, 3], [2], [1]),
        lambda a, b: np.einsum("ijbk,kblj->bil", a, b),
        operands("ijbk,kblj"),
    ).check(engine)


def test_the_order_is_the_cheap_one_and_nothing_is_transposed():
    chain = [g.input(f"x{k}", shape) for k, shape in enumerate([(500, 400), (300, 400), (300,)])]
    nodes = g.topological([einsum("ij,kj,k->i", chain)])
    assert [(type(node.op), node.shape) for node in nodes if node.inputs] == [
        (g.Contract, (400,)),
        (g.Contract, (500,)),
    ]


@pytest.mark.parametrize(
    ("name", "plus", "times"),
    [
        ("MaxPlus", np.max, np.add),
        ("MinPlus", np.min, np.add),
        ("MaxTimes", np.max, np.multiply),
        ("LogSumExp", special.logsumexp, np.add),
        ("Boolean", np.any, np.logical_and),
    ],
)
def test_semiring(name, plus, times, engine):
    def twin(a, b, c):
        return plus(times(times(a[..., None, None], b[:, None, :, :, None]), c), (2, 3, 4))

    arrays = operands("bij,bjk,kl", positive)
    arrays = [x > 1.7 for x in arrays] if name == "Boolean" else arrays
    Case(lambda *xs: einsum("bij,bjk,kl->bi", xs, SEMIRINGS[name]), twin, arrays, symbolic=(3,)).check(engine)


@pytest.mark.parametrize(("name", "zero"), [("MaxPlus", -np.inf), ("MinPlus", np.inf), ("LogSumExp", -np.inf)])
def test_an_empty_sum_is_the_semirings_zero(name, zero, engine):
    out = evaluate(lambda *xs: einsum("ij,jk", xs, SEMIRINGS[name]), *operands("iz,zk"), engine=engine)
    assert out.shape == (3, 5) and (out == zero).all()


@pytest.mark.parametrize("name", ["MaxPlus", "LogSumExp"])
def test_a_forbidden_term_gets_no_gradient(name, engine):
    arrays = [-np.inf, 1.0], [9.0, 2.0]
    assert gradient(lambda *xs: einsum("i,i", xs, SEMIRINGS[name]), *arrays, engine=engine) == pytest.approx([0, 1])


@pytest.mark.parametrize(
    ("spec", "shapes", "message"),
    [
        ("ij,jk", "ij", "names 2 operands, but there are 1"),
        ("i2", "ij", "is not an einsum spec"),
        ("i->i->i", "i", "is not an einsum spec"),
        ("......", "i", "is not an einsum spec"),
        ("ijk", "ij", r"`ijk` do not fit a tensor of shape \[3, 4\]"),
        ("ij->k", "ij", "the result's `k`"),
        ("ij->ii", "ij", "the result's `i`"),
        ("ij,jk", "ij,kl", r"`j` is 4 in \[3, 4\] but 5 in \[5, 2\]"),
        ("ii", "ij", "`i` is 3 in"),
        ("ii", "1j", "`i` is 1 in"),
    ],
)
def test_mistakes(spec, shapes, message):
    with pytest.raises(TlflowError, match=message):
        evaluate(lambda *xs: einsum(spec, xs), *operands(shapes))
