import gzip
import json

import numpy as np
import pytest

from tests.chat_model import TEMPLATE, conversation, write_lines, write_tokenizer
from tlflow.base.errors import TlflowError
from tlflow.data import DataConfig, load_dataset, load_preprocessing
from tlflow.data.dataset import POSITIONS
from tlflow.data.packing import pack

ASKED = "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n"
GOOD = json.dumps({"messages": conversation("hi", "yes")})


@pytest.fixture
def read(tmp_path):
    def read(lines, template=TEMPLATE, opens=False, **settings):
        path = lines if isinstance(lines, str) else write_lines(tmp_path / "chat.jsonl", lines)
        tokenizer = write_tokenizer(tmp_path / "model", template, opens)
        return load_dataset(DataConfig(path, **{"tokenizer": tokenizer, "context": 96, **settings}), "classes")

    return read


def examples(split):
    """Each as its text, with the tokens that count in square brackets."""
    decode, found = split.preprocessing.tokenizer.decode, []
    tokens, targets, positions = (split.arrays[name].ravel() for name in ("tokens", "targets", "positions"))
    for part in np.split(np.arange(len(tokens)), np.flatnonzero(positions == 0)[1:]):
        if targets[part[-1]] >= 0:
            ids, counts = [*tokens[part], targets[part[-1]]], [False, *(targets[part] >= 0)]
            assert all(target in (-1, following) for target, following in zip(targets[part], ids[1:]))
            pieces = (f"[{decode([x])}]" if counted else decode([x]) for x, counted in zip(ids, counts))
            found.append("".join(pieces).replace("][", ""))
    return sorted(found)


def test_only_the_answers_and_their_end_tokens_count(read):
    messages = [{"role": "system", "content": "yes"}, *conversation("hi", "yes", "yes", "", "unanswered")]
    assert examples(read([{"messages": messages}]).train) == [
        f"<|im_start|>system\nyes<|im_end|>\n{ASKED}[yes<|im_end|>]\n{ASKED.replace('hi', 'yes')}[<|im_end|>]"
    ]


def test_each_form_of_a_line_is_read(read):
    unweighted = conversation("hi", "no", "hi", "d")
    unweighted[1]["weight"] = 0
    lines = [
        {"prompt": "hi", "completion": "a", "messages": None},
        {"prompt": conversation("hi", "no", "hi"), "completion": [{"role": "assistant", "content": "b"}]},
        {"text": "c"},
        {"messages": unweighted},
    ]
    twice = f"{ASKED}no<|im_end|>\n{ASKED}"
    expected = ["<|endoftext|>[c<|im_end|>]", f"{ASKED}[a<|im_end|>]", *(f"{twice}[{x}<|im_end|>]" for x in "bd")]
    assert examples(read(lines, opens=True).train) == expected


def test_without_a_template_a_completion_follows_its_prompt(read):
    lines = [{"prompt": "say y", "completion": "es!"}, {"prompt": "say ye", "completion": "s?"}]
    assert examples(read(lines, template=None).train) == ["say y[es!<|im_end|>]", "say y[es?<|im_end|>]"]
    assert examples(read(lines, tokenizer="bytes").train) == ["say y[es!]", "say ye[s?]"]
    with pytest.raises(TlflowError, match=r"chat.jsonl:1: messages need a chat template"):
        read([json.loads(GOOD)], template=None)


def test_an_answer_that_the_template_later_rewrites_gets_an_example_of_its_own(read):
    thinks_last = TEMPLATE.replace(
        "{{ message.content", "{{ '(hm)' if loop.last and loop.index is even }}{{ message.content"
    )
    found = examples(read([{"messages": conversation("hi", "a", "hi", "b")}], thinks_last).train)
    assert found == [f"{ASKED}[(hm)a<|im_end|>]", f"{ASKED}a<|im_end|>\n{ASKED}[(hm)b<|im_end|>]"]


def test_an_answer_is_found_where_the_prompt_to_generate_leads_elsewhere(read):
    opens_a_thought = TEMPLATE.replace("assistant\n", "assistant\n<think>")
    assert examples(read([json.loads(GOOD)], opens_a_thought).train) == [f"{ASKED}[yes<|im_end|>]"]


def test_examples_share_rows_and_their_positions_restart(read, batch):
    lines = [{"text": text} for text in ("abc", "ABCDE", "x", "12345")]
    given = batch(read(lines, context=8).train)
    assert given[POSITIONS].tolist() == [[0, 1, 2, 3, 4, 0, 1, 2], [0, 1, 2, 3, 4, 0, 0, 0]]
    assert (given["y"] >= 0).sum(1).tolist() == [8, 6]
    alone = batch(read(lines, context=8, pack=False).train)
    assert POSITIONS not in alone and (alone["y"] >= 0).sum(1).tolist() == [3, 5, 1, 5]


def test_packing_keeps_every_example_and_wastes_little():
    lengths = dict(enumerate(np.random.default_rng(0).integers(1, 200, 1000).tolist()))
    rows = pack(lengths, 256)
    assert sorted(example for row in rows for example in row) == list(lengths)
    assert max(sum(lengths[example] for example in row) for row in rows) <= 256
    assert sum(lengths.values()) > 0.98 * 256 * len(rows)


def test_cut_examples_are_counted(read):
    pairs = [("hi", "yes"), ("hi", "y" * 50), ("h" * 50, "yes")]
    dataset = read([{"messages": conversation(*pair)} for pair in pairs], context=24)
    assert examples(dataset.train) == [f"{ASKED}[yes<|im_end|>]", f"{ASKED}[yyyy]"]
    assert dataset.warnings == [
        "chat.jsonl: cut 2 of 3 examples to the 24 tokens of `data.context`; the first is on line 2",
        "chat.jsonl: left out 1 of 3 examples, which keep no token to learn",
    ]


def test_validation_holds_out_whole_examples_and_a_run_keeps_its_template(read, tmp_path):
    lines = [{"prompt": "hi", "completion": str(number)} for number in range(10)]
    dataset = read(lines, val=0.3)
    train, val = examples(dataset.train), examples(dataset.val)
    assert len(val) == 3 and sorted(train + val) == examples(read(lines).train)
    dataset.preprocessing.save(tmp_path)
    assert load_preprocessing(tmp_path) == dataset.preprocessing


def test_a_byte_order_mark_blank_lines_and_gzip_change_nothing(read, write):
    path = write("chat.jsonl.gz", gzip.compress(f"\ufeff{GOOD}\r\n\r\n{GOOD}".encode()))
    assert examples(read(path).train) == [f"{ASKED}[yes<|im_end|>]"] * 2


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (GOOD[:-1], "this line is not JSON"),
        ("[1]", "this line is not a JSON object"),
        (b'{"text": "caf\xe9"}', "this line is not UTF-8"),
        (GOOD.encode("utf-16"), "this line is not UTF-8"),
        ('{"conversations": []}', "this line has `conversations`, which is no example"),
        ('{"prompt": "hi"}', "this line has no `completion`"),
        ('{"text": 1}', "`text` must be text"),
        ('{"messages": "hi"}', "`messages` must be a list of objects"),
        (GOOD.replace("assistant", "Assistent"), "message 2 has the role `Assistent`; did you mean `assistant`"),
        (GOOD.replace('"hi"', "null"), "message 1 needs text as its `content`"),
        (GOOD.replace("assistant", "user"), "this conversation has no message from the `assistant`"),
    ],
)
def test_a_bad_line_is_an_error_with_its_number(read, write, line, complaint):
    content = f"{GOOD}\n\n".encode() + (line if isinstance(line, bytes) else line.encode())
    with pytest.raises(TlflowError, match=f"bad.jsonl:3: {complaint}"):
        read(write("bad.jsonl", content))


def test_files_with_byte_order_marks_can_be_joined(read, write):
    line = f"{GOOD}\r\n"
    joined, clean = read(write("joined.jsonl", line.encode("utf-8-sig") * 2)), read(write("clean.jsonl", line * 2))
    assert joined.train.arrays["targets"].tolist() == clean.train.arrays["targets"].tolist()


def test_a_chat_file_is_never_silently_a_text(read, write):
    assert read(write("chat.json", GOOD)).preprocessing.kind == "chat"
    assert "is read as one text, JSON and all" in read(write("chat.txt", GOOD), context=8).warnings[0]
    assert "commas and all" in read(write("chat.csv", "prompt,completion\nHi,Hello\n"), context=8).warnings[0]
    with pytest.raises(TlflowError, match=r"`data\.tokenizer` must be `bytes`"):
        read([json.loads(GOOD)], tokenizer=None)
    with pytest.raises(TlflowError, match="there are no examples"):
        read(write("empty.jsonl", "\n"))
