from pathlib import Path

import pytest

from tests.lang.cases import HERE, assert_behaves_as_marked, sections

WRONG = {
    f"{path.stem}: {name}": text for path in sorted(HERE.glob("wrong/*.tl")) for name, text in sections(path).items()
}


@pytest.mark.parametrize(
    "path", [*sorted(HERE.glob("programs/*.tl")), HERE / "programs/modules/main.tl"], ids=lambda path: path.stem
)
def test_program(path):
    assert_behaves_as_marked(path)


@pytest.mark.parametrize("name", WRONG)
def test_wrong_program(name):
    Path("wrong.tl").write_text(WRONG[name], encoding="utf-8")
    assert_behaves_as_marked(Path("wrong.tl"))
