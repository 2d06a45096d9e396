import json

import pytest

from tlflow.base.errors import TlflowError
from tlflow.data.chat_template import ChatTemplate, read_chat_template

# It uses each thing that transformers adds to Jinja, and leaves white space to the environment's settings.
TEMPLATE = """{{ bos_token }}
{% set seen = namespace(count=0) %}
{% if tools %}{{ tools | tojson(indent=1) }}{% endif %}
{% for message in messages %}
    {% if message.role == 'note' %}{% continue %}{% endif %}
    {% if message.role == 'judge' %}{{ raise_exception('no such role') }}{% endif %}
    {% set seen.count = seen.count + 1 %}
{{ seen.count }} {{ message.role }}{{ message.reasoning_content }}{{ message.name }}:
    {% generation %}{{ message.content }}{{ eos_token }}{% endgeneration %}
{% endfor %}
{% if add_generation_prompt %}{{ dict(year=strftime_now('%Y') | length) }}{% endif %}
"""
MESSAGES = [
    {"role": "user", "content": "{{ 1 + 1 }} <é>", "name": None},
    {"role": "note", "content": "unseen"},
    {"role": "assistant", "content": "yes", "thinking": "?"},
]
TOOLS = [{"name": "<é>", "arguments": []}]
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


def test_a_conversation_is_rendered_and_its_text_stays_text():
    text = ChatTemplate(TEMPLATE, TOKENS).render(MESSAGES, add_generation_prompt=True)
    assert text == "<s>\n1 user:\n{{ 1 + 1 }} <é></s>2 assistant?:\nyes</s>{'year': 4}"


@pytest.mark.peers
def test_the_text_is_that_of_transformers():
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models

    peer = transformers.PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), **TOKENS)
    expected = peer.apply_chat_template(
        MESSAGES, TOOLS, chat_template=TEMPLATE, add_generation_prompt=True, tokenize=False
    )
    assert ChatTemplate(TEMPLATE, TOKENS).render(MESSAGES, True, TOOLS) == expected


def test_each_place_of_a_template_is_read(tmp_path):
    assert read_chat_template(tmp_path) is None
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    settings = {"chat_template": named, "eos_token": {"content": "</s>"}, "pad_token": None}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "special_tokens_map.json").write_text(json.dumps({"bos_token": "<s>"}))
    assert read_chat_template(tmp_path) == ChatTemplate("plain", TOKENS)
    (tmp_path / "chat_template.jinja").write_text("newer")
    assert read_chat_template(tmp_path) == ChatTemplate("newer", TOKENS)


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("{{ raise_exception('roles must alternate') }}", "refuses these messages: roles must alternate"),
        ("{% if %}", "is not valid Jinja"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ namespace(__html__=1) }}", "may not hold `__html__`"),
        ("{% include 'other' %}", "no loader"),
    ],
)
def test_a_template_that_fails_or_oversteps_is_an_error(source, complaint):
    with pytest.raises(TlflowError, match=complaint):
        ChatTemplate(source, {}).render(MESSAGES)
