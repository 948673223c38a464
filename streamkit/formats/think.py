"""Splits a turn whose reasoning stands between think tags."""

from streamkit.formats.definition import Format, Think
from streamkit.formats.openers import openers
from streamkit.formats.reader import Reading
from streamkit.formats.splitter import Splitter, turn_ends
from streamkit.formats.templates import Templates, each, unwrap
from streamkit.formats.watch import Watch, made_once

_NEWLINE = Watch(newline="\n")


class ThinkSplitter(Splitter):
    """Reasoning can only come first. Its closer, or a call, ends it for good."""

    def read_turn(self) -> Reading[None]:
        think, opening = self.format.layout, self.turn.opening
        assert isinstance(think, Think)
        thinks, closer, unclosed = opening.route == "reasoning", think.closer, False
        # A model may repeat the opener that its prompt ended with, or the empty thought.
        if think.opener and not opening.prefill.strip():
            found = yield from self.expect(_at_start(think, opening.route == "text"))
            if found:
                thinks, closer = True, each(closer)[found.label] if think.paired else closer
                yield from self.expect(_NEWLINE)
        if thinks:
            unclosed = yield from self._reasoning(each(closer), opening.prefill)
        self.end_reasoning()
        has_layout = thinks or (opening.route == "text" and not opening.prefill)
        if has_layout and (yield from self.expect(_NEWLINE)):
            yield from self.expect(_NEWLINE)
        self.begin_prose("text")
        watch = _in_answer(self.format, think, self.controls, unclosed)
        while found := (yield from self.until(watch, self.pass_text, self.pass_token)):
            if found.label == "drop":
                self.pass_token(unwrap(found.text))  # as a token, it shows only inside a string
            else:
                self.is_turn_end(found, self.pass_text, self.pass_token)
        self.flush(self.pass_text, self.pass_token)

    def _reasoning(self, closers: Templates, prefill: str) -> Reading[bool]:
        """Return whether a call ended it, so that its closer may still come."""
        self.begin_prose("reasoning", prefill)
        watch = _in_reasoning(self.format, closers, self.controls, bool(self.turn.tools))
        while (found := (yield from self.prose(watch))) and found.label == "turn end":
            self.is_turn_end(found, self.say, self.say_token)
        self.end_prose(cut=self.was_cut and not found)
        if found is None or found.label == "closer":
            return False
        self.unread(found.text)
        return True


@made_once
def _at_start(think: Think, only_if_empty: bool) -> Watch:
    thens = [f"~{{peek}}{closer}" for closer in each(think.closer)] if only_if_empty else [""]
    tags = enumerate(each(think.opener))
    return Watch(*((at, [f"~{tag}{then}" for then in thens]) for at, tag in tags))


@made_once
def _in_reasoning(
    format: Format, closers: Templates, controls: frozenset[str], has_tools: bool
) -> Watch:
    closer = ["{newlines}" + tag for tag in each(closers)]
    calls = openers(format, "prose") if has_tools else []
    return Watch(("closer", closer), turn_ends(format, controls), *calls)


@made_once
def _in_answer(format: Format, think: Think, controls: frozenset[str], unclosed: bool) -> Watch:
    framing = each(think.framing) + (each(think.closer) if unclosed else ())
    return Watch(turn_ends(format, controls), drop=framing)
