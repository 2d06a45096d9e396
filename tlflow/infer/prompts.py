"""What a language model expects around its text: a chat template, the tokens that open it, and those that end it."""

from __future__ import annotations

from tlflow.base.errors import TlflowError
from tlflow.data.chat import Chat
from tlflow.data.chat_template import ChatTemplate, Message, read_chat_template, read_ending
from tlflow.data.text import Text
from tlflow.infer.trained import TrainedModel
from tlflow.model.pretrained.repository import CONFIG, Repository


class Conventions:
    def __init__(self, model: TrainedModel) -> None:
        text, config = model.run.preprocessing, model.run.config
        if not isinstance(text, Text):
            raise TlflowError("this is not a language model; use `tlflow predict`")
        self.tokenizer, self.vocab = text.tokenizer, text.vocab
        self.context, self.end_tokens = text.context, set[int]()
        self._template: ChatTemplate | None = None
        self._opening: list[int] = []
        if config.model.pretrained:
            with config.blame("model.pretrained"):
                repository = Repository(config.model.pretrained)
            # Fine-tuning on short windows does not shorten what the model can read.
            self.context = model.factory.model.arguments["context"]
            self.end_tokens = self._published_end_tokens(repository)
            self._template, self._opening = read_chat_template(repository.folder), self.tokenizer.opening
        if isinstance(text, Chat):
            self._template, self._opening = text.chat_template, text.opening
            self.end_tokens.update(text.ending[-1:])

    def _published_end_tokens(self, repository: Repository) -> set[int]:
        """A chat model often names its end of a turn in only one of three files."""
        files = map(repository.settings, (CONFIG, "generation_config.json"))
        tokens = {token for file in files for token in file.several("eos_token_id", int)}
        if len(named := read_ending(repository.folder, self.tokenizer)) == 1:
            tokens.update(named)
        return {token for token in tokens if 0 <= token < self.vocab}

    def encode_text(self, text: str) -> list[int]:
        ids: list[int] = self.tokenizer.encode(text).tolist()
        return ids if ids[: len(self._opening)] == self._opening else self._opening + ids

    def encode_chat(self, message: str, system: str | None) -> list[int]:
        """A user's message, up to where the answer begins."""
        messages: list[Message] = [] if system is None else [{"role": "system", "content": system}]
        return self.encode_messages([*messages, {"role": "user", "content": message}])

    @property
    def chats(self) -> bool:
        return self._template is not None

    def encode_messages(self, messages: list[Message]) -> list[int]:
        if self._template is None:
            notes = ["a model that was not tuned to chat continues a text: leave out --chat and --system"]
            raise TlflowError("this model has no chat template", notes=notes)
        text = self._template.render(messages, add_generation_prompt=True)
        ids: list[int] = self.tokenizer.encode(text).tolist()
        return ids
