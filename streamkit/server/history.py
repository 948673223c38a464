"""Puts a conversation into the form that a chat template expects.

Templates differ in what they refuse and what they silently drop. `learn` finds out by rendering
samples, so nothing here is tied to a model, and a template that needs no adjustment gets none.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, get_args

from msgspec.structs import replace as altered

from streamkit.formats import Format
from streamkit.protocols.conversation import Conversation, Effort, Entry, PastCall, function_tool
from streamkit.protocols.frames import Json

_EFFORTS: tuple[Effort, ...] = get_args(Effort)
_USUAL_EFFORTS: tuple[Effort, ...] = ("low", "medium", "high")


@dataclass(frozen=True)
class Dialect:
    """The adjustments that one template needs."""

    format: Format
    efforts: tuple[Effort, ...] = _EFFORTS
    shows_tools: bool = True
    string_arguments: bool = False
    describes_every_tool: bool = False
    omits_empty_text: bool = False
    reasoning_as_part: bool = False
    text_as_reasoning: bool = False
    one_call_a_message: bool = False
    joins_same_roles: bool = False
    user_joins_result: bool = False
    first_system_as_user: bool = False
    one_first_system: bool = False
    later_system_as_user: bool = False

    def arguments(self, conversation: Conversation) -> tuple[list[Json], Json]:
        """The messages and the keywords for `apply_chat_template`."""
        history, prefilled = conversation.history, conversation.prefilled
        if prefilled and not history[-1].text:
            history, prefilled = history[:-1], False
        if self.one_call_a_message:
            history = list(_calls_apart(history))
        options = self._thinking(conversation) | {"add_generation_prompt": not prefilled}
        if prefilled:
            options["continue_final_message"] = True
        if conversation.tools:
            options["tools"] = [self._tool(tool) for tool in conversation.tools]
        return list(self._messages(self._joined(history))), options

    def _thinking(self, conversation: Conversation) -> Json:
        thinking = conversation.thinking
        effort = "none" if thinking is False else conversation.effort
        options: Json = {}
        if effort or thinking:
            options = dict.fromkeys(("enable_thinking", "thinking"), effort != "none")
        if effort and self.efforts:
            wanted = _EFFORTS.index(effort)
            options["reasoning_effort"] = min(
                reversed(self.efforts), key=lambda known: abs(_EFFORTS.index(known) - wanted)
            )
        return options

    def _tool(self, tool: Json) -> Json:
        if not self.describes_every_tool:
            return tool
        function = tool["function"]
        description, parameters = function.get("description"), function.get("parameters")
        return function_tool(function["name"], description or "", parameters or {})

    def _joined(self, history: list[Entry]) -> Iterator[Entry]:
        runs: list[list[Entry]] = []
        opening = True
        for entry in history:
            opening = opening and entry.role == "system"
            as_user = self.first_system_as_user if opening else self.later_system_as_user
            if entry.role == "system" and as_user:
                entry = altered(entry, role="user")
            if runs and self._joins(runs[-1], entry):
                runs[-1].append(entry)
            else:
                runs.append([entry])
        for run in runs:
            text = "\n\n".join(entry.text for entry in run if entry.text)
            reasoning = "\n\n".join(entry.reasoning for entry in run if entry.reasoning)
            yield altered(run[0], text=text, reasoning=reasoning, calls=run[-1].calls)

    def _joins(self, run: list[Entry], entry: Entry) -> bool:
        before = run[0].role
        if entry.role == "system":
            return before == "system" and self.one_first_system
        if before == "tool":
            return entry.role == "user" and self.user_joins_result
        return before == entry.role and self.joins_same_roles and not run[-1].calls

    def _messages(self, history: Iterator[Entry]) -> Iterator[Json]:
        native_ids: dict[str, str] = {}
        count = 0
        for entry in history:
            message = {"role": entry.role, **self._content(entry)}
            if entry.name:
                message["name"] = entry.name
            if entry.role == "tool":
                message["tool_call_id"] = native_ids.get(entry.call_id, entry.call_id)
            for call in entry.calls:
                native_ids[call.id] = self.format.history_id(call.name, count, call.id)
                message.setdefault("tool_calls", []).append(self._call(call, native_ids[call.id]))
                count += 1
            yield message

    def _content(self, entry: Entry) -> Json:
        text, reasoning = entry.text, entry.reasoning
        if self.text_as_reasoning and entry.calls and text and reasoning:
            text, reasoning = "", f"{reasoning}\n\n{text}"
        if self.reasoning_as_part and reasoning:
            thought = {"type": "thinking", "thinking": reasoning}
            return {"content": [thought, {"type": "text", "text": text}]}
        fields = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), reasoning)
        omitted = self.omits_empty_text and entry.calls and not text
        return ({} if omitted else {"content": text}) | (fields if reasoning else {})

    def _call(self, call: PastCall, native_id: str) -> Json:
        arguments: Any = call.arguments
        if self.string_arguments:
            arguments = json.dumps(arguments, ensure_ascii=False)
        function = {"name": call.name, "arguments": arguments}
        return {"id": native_id, "type": "function", "function": function}


def _calls_apart(history: list[Entry]) -> Iterator[Entry]:
    """Each call in a message of its own, followed by its result."""
    at = 0
    while at < len(history):
        entry, at = history[at], at + 1
        if len(entry.calls) < 2:
            yield entry
            continue
        results: dict[str, list[Entry]] = {}
        while at < len(history) and history[at].role == "tool":
            results.setdefault(history[at].call_id, []).append(history[at])
            at += 1
        for call in entry.calls:
            yield altered(entry, calls=(call,))
            yield from results.pop(call.id, ())
            entry = Entry("assistant")
        for unmatched in results.values():
            yield from unmatched


def _sample(*history: Entry, tool: Json | None = None) -> Conversation:
    tool = tool or function_tool("lookup", "Described.", {})
    return Conversation(history=list(history), tools=[tool], thinking=True)


def _calls(*words: str, text: str = "", reasoning: str = "") -> Entry:
    calls = tuple(PastCall(f"call0000{n}", "lookup", {"key": w}) for n, w in enumerate(words))
    return Entry("assistant", text, reasoning, calls)


def _result(word: str, number: int = 0) -> Entry:
    return Entry("tool", word, call_id=f"call0000{number}")


# A template gets a sample right if it shows all its words, in order.
_WORD = re.compile(r"word\d")
_ASK = Entry("user", "word1")
_LOOP = _sample(_ASK, _calls("word2"), _result("word3"))
_SAMPLES = {
    "string_arguments": _LOOP,
    "describes_every_tool": _sample(_ASK, tool={"type": "function", "function": {"name": "f"}}),
    "reasoning_as_part": _sample(_ASK, _calls("word3", reasoning="word2"), _result("word4")),
    "text_as_reasoning": _sample(
        _ASK, _calls("word4", reasoning="word2", text="word3"), _result("word5")
    ),
    "one_call_a_message": _sample(
        _ASK, _calls("word2", "word2"), _result("result"), _result("word3", 1)
    ),
    "joins_same_roles": _sample(_ASK, Entry("user", "word2")),
    "user_joins_result": _sample(*_LOOP.history, Entry("user", "word4")),
    "first_system_as_user": _sample(Entry("system", "word0"), _ASK),
    "one_first_system": _sample(
        Entry("system", "word0"), Entry("system", "word1"), Entry("user", "word2")
    ),
    "later_system_as_user": _sample(
        _ASK, Entry("assistant", "word2"), Entry("user", "word3"), Entry("system", "word4")
    ),
}


def learn(render: Callable[..., str], template: str, format: Format) -> Dialect:
    """Find the dialect of `template`, which `render` applies as `apply_chat_template` does."""

    def shown(dialect: Dialect, sample: Conversation) -> str:
        messages, options = dialect.arguments(sample)
        try:
            return render(messages, **options)
        except Exception:  # a template is a program, and may fail in any way
            return ""

    def is_right(dialect: Dialect, sample: Conversation) -> bool:
        text = shown(dialect, sample)
        is_python = "{'key'" in text or "{'type': 'thinking'" in text
        return _WORD.findall(text) == sorted(_WORD.findall(repr(sample))) and not is_python

    dialect = Dialect(format)
    for adjustment, sample in _SAMPLES.items():
        adjusted = replace(dialect, **dict[str, Any]({adjustment: True}))
        if not is_right(dialect, sample) and is_right(adjusted, sample):
            dialect = adjusted
    omitting = replace(dialect, omits_empty_text=True)
    if is_right(omitting, _LOOP) and len(shown(omitting, _LOOP)) < len(shown(dialect, _LOOP)):
        dialect = omitting  # given "", it writes an empty block that the model never would
    efforts = tuple(
        effort
        for effort in _EFFORTS
        if effort in _USUAL_EFFORTS or re.search(f"[\"']{effort}[\"']", template)
        if shown(dialect, Conversation(history=[_ASK], effort=effort))
    )
    shows_tools = "Described." in shown(dialect, _sample(_ASK))
    return replace(dialect, efforts=efforts, shows_tools=shows_tools)
