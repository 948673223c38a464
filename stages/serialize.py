"""Events to a protocol's frames, or to its whole response."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypedDict, Unpack, overload

from streamkit.events import Diagnostic, Event
from streamkit.pipeline import Pipeline, machine_stage
from streamkit.protocols import WRITERS, protocol_name
from streamkit.protocols.frames import Body, Frame
from streamkit.protocols.whole import whole_writer
from streamkit.protocols.writer import Alias, Options

_WHOLE_WRITERS = {writer: whole_writer(writer) for writer in WRITERS.values()}


class _Keywords(TypedDict, total=False):
    id: str | None
    include_usage: bool
    native_ids: bool
    on_diagnostic: Callable[[Diagnostic], None] | None
    choice: int
    aliases: Mapping[str, Alias]


@overload
def serialize(
    protocol: str, *, model: str, stream: Literal[True] = True, **options: Unpack[_Keywords]
) -> Pipeline[Event, Frame]: ...
@overload
def serialize(
    protocol: str, *, model: str, stream: Literal[False], **options: Unpack[_Keywords]
) -> Pipeline[Event, Body]: ...
@overload
def serialize(
    protocol: str, *, model: str, stream: bool, **options: Unpack[_Keywords]
) -> Pipeline[Event, Frame | Body]: ...
def serialize(
    protocol: str, *, model: str, stream: bool = True, **options: Unpack[_Keywords]
) -> Pipeline[Event, Any]:
    """Write events as "anthropic", "openai-chat" or "openai-responses".

    It gives frames or, with `stream=False`, one `Body`. A failure before it becomes the
    protocol's error. The options:

    - `id`: the response's id, instead of a random one.
    - `include_usage`: Chat's usage gets a last chunk of its own, as `stream_options` asks.
    - `native_ids`: False replaces the call ids that the model wrote with random ones.
    - `on_diagnostic`: called with each `Diagnostic`, which is also logged.
    - `choice`: the index of Chat's choice, where several answers share one response.
    - `aliases`: Responses' namespaced and custom tools, by the names that the model knows.
    """
    writer = WRITERS[protocol_name(protocol)]
    settings = Options(model, **options)
    if stream:
        return machine_stage("serialize", Event, Frame, lambda emit: writer(emit, settings))
    whole = _WHOLE_WRITERS[writer]
    return machine_stage("serialize", Event, Body, lambda emit: whole(emit, settings))
