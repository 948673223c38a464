"""Splits a turn whose reasoning stands between think tags."""

from streamkit.formats.definition import Think
from streamkit.formats.openers import openers
from streamkit.formats.reader import Reading
from streamkit.formats.splitter import Splitter
from streamkit.formats.templates import each, unwrap
from streamkit.formats.watch import Watch

_LAYOUT = Watch(newlines="\n{peek}")


class ThinkSplitter(Splitter):
    """Reasoning can only come first. Its closer, or a call, ends it for good."""

    think: Think
    closers: tuple[str, ...]

    def read_turn(self) -> Reading[None]:
        assert isinstance(self.format.layout, Think)
        self.think = think = self.format.layout
        self.closers = each(think.closer)
        opening = self.turn.opening
        thinks, unclosed = opening.route == "reasoning", False
        if think.opener and not opening.prefill.strip():
            # A model may repeat the opener that its prompt ended with, or the empty thought.
            is_off = opening.route == "text"
            watch = self.watch(("opener", is_off), lambda: self._opener_watch(is_off))
            if found := (yield from self.expect(watch)):
                thinks = True
                self.closers = (self.closers[found.label],) if think.paired else self.closers
                yield from self._skip_newlines(1)
        if thinks:
            unclosed = yield from self._reasoning(opening.prefill)
        self.end_reasoning()
        if thinks or (opening.route == "text" and not opening.prefill):
            yield from self._skip_newlines(2)
        yield from self._answer(unclosed)

    def _opener_watch(self, only_if_empty: bool) -> Watch:
        thens = [f"~{{peek}}{closer}" for closer in self.closers] if only_if_empty else [""]
        tags = enumerate(each(self.think.opener))
        return Watch(*((at, [f"~{tag}{then}" for then in thens]) for at, tag in tags))

    def _skip_newlines(self, count: int) -> Reading[None]:
        while count and (yield from self.expect(_LAYOUT)):
            count -= 1

    def _reasoning(self, prefill: str) -> Reading[bool]:
        """Return whether a call ended it, so that its closer may still come."""
        self.begin_prose("reasoning", prefill)
        key = "reasoning", self.closers, self.controls, bool(self.turn.tools)
        watch = self.watch(key, self._reasoning_watch)
        while (found := (yield from self.prose(watch))) and found.label == "turn end":
            self.is_turn_end(found, self.say, self.say_token)
        self.end_prose(cut=self.was_cut and not found)
        if found is None or found.label == "closer":
            return False
        self.unread(found.text)
        return True

    def _reasoning_watch(self) -> Watch:
        closers = ["{newlines}" + closer for closer in self.closers]
        calls = openers(self.format, "prose") if self.turn.tools else []
        return Watch(("closer", closers), self.turn_ends(), *calls)

    def _answer(self, unclosed: bool) -> Reading[None]:
        self.begin_prose("text")
        framing = each(self.think.framing) + (each(self.think.closer) if unclosed else ())
        key = "answer", self.controls, unclosed
        watch = self.watch(key, lambda: Watch(self.turn_ends(), drop=framing))
        while found := (yield from self.until(watch, self.pass_text, self.pass_token)):
            if found.label == "drop":
                self.pass_token(unwrap(found.text))  # as a token, it shows only inside a string
            else:
                self.is_turn_end(found, self.pass_text, self.pass_token)
        self.flush(self.pass_text, self.pass_token)
