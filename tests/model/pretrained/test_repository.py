"""Reading a checkpoint's files, and refusing those that tlflow would misread."""

import hashlib
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub import errors

from tests.model.pretrained.checkpoints import alphabet_weights, write_checkpoint, write_json
from tlflow.base.errors import TlflowError
from tlflow.model.pretrained.families import blueprint_of
from tlflow.model.pretrained.repository import Repository

pytestmark = pytest.mark.usefixtures("project")

COMMIT = "0123456789" * 4
RESPONSE = SimpleNamespace(headers={}, request=None)
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 269060552\n"


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Stands in for the client, and lists the revisions that it is asked for."""
    snapshot, asked = write_checkpoint(tmp_path / COMMIT), []

    def hf_hub_download(name, file, revision, **_):
        asked.append(revision)
        if not (snapshot / file).exists():
            raise errors.RemoteEntryNotFoundError("absent", response=RESPONSE)
        return str(snapshot / file)

    def snapshot_download(name, revision, **_):
        assert revision == COMMIT
        return str(snapshot)

    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", hf_hub_download)
    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    return asked


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "mamba"}, '`model_type` is "mamba", which tlflow does not implement; it has'),
        ({"model_type": None}, "`model_type` is missing"),
        ({"rope_scaling": {"type": "yarn"}}, '`rope_scaling.type` is "yarn", which'),
        ({"rope_parameters": {"rope_type": "linear"}}, '`rope_parameters.rope_type` is "linear", which'),
        ({"rope_scaling": {"rope_type": "llama3"}}, "`rope_scaling.factor` is missing"),
        ({"rope_scaling": 2}, "`rope_scaling` must hold a JSON object"),
        ({"partial_rotary_factor": 0.5}, "`partial_rotary_factor` is 0.5, which"),
        ({"hidden_act": "gelu"}, '`hidden_act` is "gelu", which'),
        ({"quantization_config": {"bits": 4}}, "`quantization_config` is"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "`architectures` is"),
        ({"hidden_size": "8"}, '`hidden_size` must be a whole number, not "8"'),
        ({"num_attention_heads": 0}, "`num_attention_heads` must be at least 1"),
        ({"num_key_value_heads": 3}, "`num_key_value_heads` must divide the 2 heads"),
        ({"model_type": "gpt2", "n_embd": 8, "scale_attn_weights": False}, "`scale_attn_weights` is false, which"),
    ],
)
def test_a_setting_is_refused_by_name(settings, message):
    write_checkpoint(**settings)
    with pytest.raises(TlflowError, match=re.escape(f"abc/config.json: {message}")):
        blueprint_of(Repository("abc"), None)


@pytest.mark.parametrize(("settings", "windows"), [({}, (4096,)), ({"sliding_window": None}, None)])
def test_a_window_that_is_left_out_differs_from_a_null_one(settings, windows):
    write_checkpoint(model_type="mistral", **settings)
    assert blueprint_of(Repository("abc"), None).args.get("windows") == windows


def test_shards_are_read_and_must_lie_in_the_folder():
    write_checkpoint(shards=3)
    assert sorted(key for file in Repository("abc").weights for key in file.shapes) == sorted(alphabet_weights())
    Path("abc/model-1.safetensors").unlink()
    with pytest.raises(TlflowError, match=r"has no model-1\.safetensors"):
        _ = Repository("abc").weights
    write_json("abc/model.safetensors.index.json", {"weight_map": {"w": "../other.safetensors"}})
    with pytest.raises(TlflowError, match="is not a file of this folder"):
        _ = Repository("abc").weights


def test_pointers_and_pickles_are_told_what_to_do():
    folder = write_checkpoint()
    (folder / "model.safetensors").write_text(POINTER)
    with pytest.raises(TlflowError, match=r"model\.safetensors: this is a Git LFS pointer.*\n.*git lfs pull"):
        _ = Repository("abc").weights
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(TlflowError, match=r"(?s)pickled weights.*save_pretrained"):
        _ = Repository("abc").weights
    (folder / "tokenizer.json").write_text(POINTER)
    with pytest.raises(TlflowError, match=r"tokenizer\.json: this is a Git LFS pointer"):
        blueprint_of(Repository("abc"), None)


def test_a_name_on_the_hub_is_pinned_and_remembered(hub):
    digest = hashlib.sha256(Path(COMMIT, "model.safetensors").read_bytes()).hexdigest()
    pinned = Repository("hf://owner/name@refs/pr/1").pinned
    assert pinned == f"hf://owner/name@{COMMIT}#sha256={digest}"
    assert hub == ["refs/pr/1"]
    assert Repository(pinned).pinned == pinned
    hub.clear()
    assert Repository(pinned).pinned == pinned
    assert not hub
    with pytest.raises(TlflowError, match="the checksum does not match"):
        _ = Repository(pinned.replace(digest, "00")).weights


def test_a_repository_without_safetensors_is_told_about_pickles(hub):
    Path(COMMIT, "model.safetensors").unlink()
    with pytest.raises(TlflowError, match="pickled weights"):
        _ = Repository("hf://owner/old").weights


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (errors.GatedRepoError, "is gated\n  accept its terms.*\n.*hf auth login"),
        (errors.RepositoryNotFoundError, "no such repository\n.*if it is private"),
        (errors.RevisionNotFoundError, "no such branch"),
    ],
)
def test_the_hubs_refusals_are_explained(monkeypatch, error, message):
    def refuse(*_, **__):
        raise error("refused", response=RESPONSE)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(TlflowError, match=message):
        Repository("hf://owner/closed")
