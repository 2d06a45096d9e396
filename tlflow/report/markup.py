"""HTML and SVG, built so that text is always escaped: only `tag` makes markup."""

from __future__ import annotations

from html import escape


class Markup(str):
    __slots__ = ()


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """An element. In an attribute's name, `_` stands for `-`, and one at the end is dropped."""
    listed = ""
    for key, value in attributes.items():
        text = f"{value:.6g}" if isinstance(value, float) else str(value)
        listed += f' {key.rstrip("_").replace("_", "-")}="{escape(text)}"'
    content = "".join(child if isinstance(child, Markup) else escape(str(child)) for child in children)
    return Markup(f"<{name}{listed}>{content}</{name}>")
