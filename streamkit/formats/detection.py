"""Finds a model's format from its chat template and vocabulary, never from its name."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

from msgspec import Struct, ValidationError, convert

from streamkit.errors import UsageError
from streamkit.formats.definition import Format
from streamkit.formats.registry import FORMATS
from streamkit.formats.response_template import from_response_template
from streamkit.vocabulary import vocabulary_of

_JSON_FILES = ("tokenizer_config.json", "chat_template.json", "tokenizer.json")
_TEMPLATE_FILES = ("chat_template.jinja", "additional_chat_templates/*.jinja")
_MEND = "Set the format yourself: --format NAME, or Turn(NAME). `streamkit formats` lists them."


class _Evidence(Struct):
    template: Any = None  # one, or several by name
    tokens: frozenset[str] = frozenset()
    response_template: Any = None


def detect_format(model: Any = None, chat_template: str | None = None) -> Format:
    """The format of a tokenizer, a model folder or a name on the Hugging Face hub.

    `chat_template` is the text of a template to go by in place of the model's. If no built-in
    format fits, the checkpoint's `response_template` is used. Anything unclear is an error.
    """
    evidence = _gather(model)
    template = _text(chat_template or evidence.template)
    # A vocabulary may have markers that the model no longer uses, so the template speaks first.
    fits = _fitting(template)
    if not fits and evidence.response_template is None:
        fits = _fitting("\n".join([template, *evidence.tokens]))
    if len(fits) == 1:
        return fits[0]
    if evidence.response_template is not None:
        return from_response_template(evidence.response_template)
    if fits:
        names = " and ".join(format.name for format in fits)
        raise UsageError(f"The model's format is ambiguous: it has the markers of {names}. {_MEND}")
    raise UsageError(f"No known format fits the model's chat template or vocabulary. {_MEND}")


def _fitting(text: str) -> list[Format]:
    """The formats whose signs are in `text`, less those that another fits more closely."""
    text = text.replace('\\"', '"')
    matches = [
        (format, {sign for sign in signs if sign[0] != "!"})
        for format in FORMATS.values()
        for signs in format.signs
        if all(sign[1:] not in text if sign[0] == "!" else sign in text for sign in signs)
    ]
    closest = (format for format, signs in matches if not any(signs < s for _, s in matches))
    return list(dict.fromkeys(closest))


def _text(template: Any) -> str:
    if isinstance(template, dict | list):
        return "\n".join(map(_text, template.values() if isinstance(template, dict) else template))
    return template or ""


def _gather(model: Any) -> _Evidence:
    if model is None:
        return _Evidence()
    if isinstance(model, str | PathLike):
        return _read_folder(Path(model) if Path(model).is_dir() else _download(str(model)))
    template, response = (getattr(model, f"{k}_template", None) for k in ("chat", "response"))
    return _Evidence(template, vocabulary_of(model).added, response)


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=[*_JSON_FILES, *_TEMPLATE_FILES]))
    except (OSError, ValueError) as error:
        raise UsageError(f"{name!r} is no folder, and the hub did not give it: {error}") from error


def _read_folder(folder: Path) -> _Evidence:
    config, extra, tokenizer = (_read(folder / name) for name in _JSON_FILES)
    files = [file for pattern in _TEMPLATE_FILES for file in folder.glob(pattern)]
    templates = [_read(file)["chat_template"] for file in files]
    by_id = config.get("added_tokens_decoder") or {}
    added = [*by_id.values(), *(tokenizer.get("added_tokens") or ())]
    return _Evidence(
        templates or config.get("chat_template") or extra.get("chat_template"),
        frozenset(token["content"] for token in added),
        config.get("response_template"),
    )


def _read(file: Path) -> dict[str, Any]:
    try:
        if file.suffix == ".jinja":
            return {"chat_template": file.read_text("utf-8-sig")}
        return convert(json.loads(file.read_bytes()), dict) if file.exists() else {}
    except (OSError, ValueError, ValidationError) as error:
        raise UsageError(f"{file} cannot be read: {error}.") from None
