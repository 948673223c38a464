"""Splits a turn that is a sequence of blocks, each with a header."""

import re

from streamkit.errors import MalformedCallError
from streamkit.events import BlockStart, Diagnostic
from streamkit.formats.definition import Blocks, Format, Route
from streamkit.formats.prose import BACKTICK
from streamkit.formats.reader import NOTHING, Reading
from streamkit.formats.splitter import Splitter, turn_ends
from streamkit.formats.templates import FIELDS, each, head, unwrap
from streamkit.formats.watch import Watch, made_once

_SPELLED_TOKEN = re.compile(r"<\|\w+\|>")
_WORD = re.compile(FIELDS["author"])
_INDENT = Watch(part=list(" \t\r\n"))  # before a header, it does not make the header text
_QUOTING = frozenset('"\\')
_INVOCATION = Diagnostic("free_text_invocation", "A free-text tool invocation is shown as text.")
_NO_HEADER = Diagnostic("missing_header", "A block without a valid header is shown as text.")


class BlockSplitter(Splitter):
    """A header is held until its kind marker shows that it is one."""

    blocks: Blocks
    _header = ""
    _in_string = _escaped = False

    @property
    def held(self) -> str:
        return unwrap(self._header + self.buffer)

    def read_turn(self) -> Reading[None]:
        assert isinstance(self.format.layout, Blocks)
        self.blocks = self.format.layout
        opening = self.turn.opening
        if opening.route:
            yield from self._payload(opening.route, opening.recipient)
        first = not opening.route
        while self.buffer or not self.ended:
            if self.buffer:
                yield from self._block(opening.prefill if first else "", first)
                first = False
            else:
                yield

    def _block(self, prefill: str, first: bool) -> Reading[None]:
        watch = _in_header(self.format, self.blocks, self.controls)
        self._header = ""
        while True:
            found = yield from self.expect(watch)
            if not (found or self._header.strip()):
                found = yield from self.expect(_INDENT)
            if not found:
                break
            if found.label == "kind":
                header, self._header = prefill + unwrap(self._header + found.text), ""
                yield from self._payload(*self.blocks.route(header))
                return
            if found.label == "part":
                self._header += found.text
                too_long = len(self._header) > self.blocks.longest_header
                if too_long and not self.turn.could_name(self._header.lstrip()):
                    break
            elif self._header:
                self.unread(found.text)
                break
            else:
                first &= unwrap(found.text).strip() == self.blocks.opener
        header, self._header = unwrap(self._header), ""
        at_end = self.ended and not found and self.could_be(watch)
        if at_end and not (header + self.buffer).strip():
            self.buffer = ""
            return
        word = header.lstrip()
        names_a_tool = self.turn.could_name(word)
        # A first word that names no tool is more likely an answer than a cut header.
        if at_end and self.was_cut and (names_a_tool or not (first and _WORD.fullmatch(word))):
            self.buffer = ""
            return
        is_call = self.blocks.route(header + " ")[0] == "call" and self.turn.tools
        if is_call or (at_end and names_a_tool and not first):
            raise MalformedCallError("The model's tool call cannot be used: its header has no end.")
        yield from self._bare_text(_SPELLED_TOKEN.sub("", header))

    def _bare_text(self, start: str) -> Reading[None]:
        """Text that lacks a header. Any of the layout's markers ends it."""
        self.emit(_NO_HEADER)
        self.end_reasoning()
        self.begin_prose("text")
        if start:
            self.pass_text(start)
        yield from self._read_to(_in_bare_text(self.format, self.blocks, self.controls))

    def _payload(self, route: Route, recipient: str) -> Reading[None]:
        self.begin_prose("reasoning" if route == "reasoning" else "text")
        if route != "reasoning":
            self.end_reasoning()
        if route == "invocation":
            self.emit(_INVOCATION)
        if route == "call":
            self.is_open = True
            self.emit(BlockStart("text", recipient))
        watch = _in_payload(self.format, self.blocks, self.controls)
        yield from self._read_to(watch, is_call=route == "call")

    def _read_to(self, watch: Watch, is_call: bool = False) -> Reading[None]:
        self._in_string = self._escaped = False
        sink, on_token, notable = self.pass_text, self.pass_token, NOTHING
        if self.kind == "reasoning":
            sink, on_token, notable = self.say, self.say_token, BACKTICK
        elif is_call and self.blocks.json_calls:
            sink, notable = self._pass_json, _QUOTING
        while found := (yield from self.until(watch, sink, on_token, notable)):
            # A call's stop token also ends its block, in a transcript that goes on after it.
            if found.label == "turn end" and (self._in_string or not is_call):
                if self.is_turn_end(found, sink, on_token):
                    break
            elif not self._in_string:
                break
            else:
                self.say_instead(found)
        if is_call and self.was_cut:
            self.buffer = ""
        if not found:
            self.flush(sink, on_token)
        self.end_prose(cut=self.was_cut and not found)

    def _pass_json(self, text: str) -> None:
        """Follow where strings begin and end, and no more."""
        plain = ("\\" * self._escaped + text).replace("\\\\", "").replace('\\"', "")
        self._in_string ^= plain.count('"') % 2 == 1
        self._escaped = plain.endswith("\\")
        if self._escaped:
            self.stops = None  # the next character matters, whatever it is
        self.write(text)


@made_once
def _in_header(format: Format, blocks: Blocks, controls: frozenset[str]) -> Watch:
    closers = [closer for closer in each(blocks.closer) if "{peek}" not in closer]
    framing = [blocks.opener, *closers, *format.ends_for(controls)]
    return Watch(kind=blocks.kind, framing=["~" + m for m in framing], part=blocks.header)


@made_once
def _in_payload(format: Format, blocks: Blocks, controls: frozenset[str]) -> Watch:
    return Watch(("closer", blocks.closer), turn_ends(format, controls))


@made_once
def _in_bare_text(format: Format, blocks: Blocks, controls: frozenset[str]) -> Watch:
    parts = [start for part in each(blocks.header) if (start := head(part))]
    starts = ["{peek}" + start for start in (blocks.opener, *each(blocks.kind), *parts)]
    return Watch(("closer", blocks.closer), turn_ends(format, controls), closer=starts)
