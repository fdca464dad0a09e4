"""Fills the page of settings from their declarations, when MkDocs builds the site."""

from typing import Any

from recnn_pipelines.cli.parser import GROUPS
from recnn_pipelines.settings import ClassifierConfig, flag

_MARK = "<!-- settings -->"


def on_page_markdown(markdown: str, **_: Any) -> str:
    lines = []
    for group in map(ClassifierConfig.groups().__getitem__, GROUPS):
        lines += [f"\n## {group.TITLE.capitalize()}\n", "| Flag | Meaning |", "| --- | --- |"]
        for name, field in group.flags().items():
            choices = ", ".join(f"`{each}`" for each in field.metadata.get("choices", ()))
            text = field.metadata["help"].replace("*", r"\*") + f" ({choices})" * bool(choices)
            lines.append(f"| `{flag(name)}` | {text} |")
    return markdown.replace(_MARK, "\n".join(lines))
