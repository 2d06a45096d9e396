"""Stored runs and exports rest on these hashes, so they are held to the plain definition that the manual gives."""

import re

import pytest

from tlflow.data.tables.hashing import hashed

TEXTS = [
    "",
    "a",
    "?",
    "Don't STOP, 42 times!",
    "two  spaces\tand\na\u00a0break",
    "École ПРИВЕТ Σοφία “quoted” — dash",
    "这部电影很好 😀😀",
    "x" * 12_000,
]


def _polynomial(values, base):
    total = 0
    for value in values:
        total = (total * base + value) % 2**32
    return total


def _hashes(text, salt):
    text = re.sub("[A-ZÀ-ÞΑ-ΩА-Я]", lambda capital: chr(ord(capital[0]) + 32), text[:10_000])
    text = re.sub("[\0-\x1f\xa0]", " ", f" {text} ")
    words = [_polynomial(map(ord, word), 0x01000193) for word in re.findall("[0-9a-z\xc0-\u1fff]+|[^ ]", text)]
    pairs = [_polynomial(words[k : k + 2], 0x85EBCA6B) for k in range(len(words) - 1)]
    grams = [_polynomial(map(ord, text[k : k + 4]), 0x01000193) for k in range(len(text) - 3)]
    return [
        ((total + salt) * 0x9E3779B1 % 2**32 >> 11) + (kind << 21)
        for kind, totals in enumerate([words, pairs, grams])
        for total in totals
    ]


@pytest.mark.parametrize("texts", [TEXTS, [""], ["a"]])
@pytest.mark.parametrize("salt", [0, 1])
def test_each_text_has_the_hashes_of_the_definition(texts, salt):
    owners, hashes = hashed(texts, salt)
    assert [hashes[owners == row].tolist() for row in range(len(texts))] == [_hashes(text, salt) for text in texts]
