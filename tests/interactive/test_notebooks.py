"""The notebooks and the live view, in a real kernel. tests/local runs the live-model cells."""

import pytest
from notebooks import EXAMPLES, execute, text_of

from streamkit import CallStart, MalformedCallError, StageMismatchError, Turn, live
from streamkit.live import show
from streamkit.stages import detect_tools, serialize, split_reasoning

TURN = Turn("hermes", tools=[{"name": "f"}])
EVENTS = split_reasoning(TURN) | detect_tools(TURN)

EVERY_SAMPLE_CALLS_THE_TOOL = """
from streamkit import parse

for format, (prompt, output) in SAMPLES.items():
    sample.value = format
    message = parse(output, Turn(format, prompt=prompt, tools=json.loads(TOOLS)))
    assert message.calls[0].arguments["city"] == "Oslo", format
"""


def test_every_notebook_is_tested_here():
    assert {path.stem for path in EXAMPLES.glob("*.ipynb")} == {
        "playground",
        "three_faults",
        "compose",
    }


def test_playground():
    shown = text_of(execute("playground", EVERY_SAMPLE_CALLS_THE_TOOL))
    assert "<Trace of split_reasoning | detect_tools | serialize" in shown


def test_three_faults():
    shown = text_of(execute("three_faults"))
    assert "naive      shows 'get_weather'" in shown
    assert "streamkit  shows '', holds 'get_weather'" in shown
    assert shown.count("the client crashes") == 1
    assert shown.count("the client reads [['tool_use'") == 2
    assert "naive      reasoning ends never" in shown
    assert "streamkit  reasoning ends at token 1" in shown


def test_compose():
    shown = text_of(execute("compose"))
    assert "The output depends on the chunking" in shown
    for title in ("slow", "fast"):
        assert f"{title}\nreasoning: 'Easy.'\nanswer: 'Not New Delhi: it is ████████.'" in shown


@pytest.fixture
def drawn(monkeypatch):
    """The HTML of each redraw."""
    pages = []
    monkeypatch.setattr(live, "_REDRAW_SECONDS", 0)
    monkeypatch.setattr(live, "_CHARACTERS_A_SECOND", float("inf"))

    class Handle:
        def update(self, view):
            pages.append(view._repr_html_())

    monkeypatch.setattr("IPython.display.display", lambda view, display_id: Handle())
    return pages


async def test_the_live_view_shows_text_as_it_arrives_and_as_text(drawn):
    def source():
        yield "<think><b>Hm"
        assert "&lt;b&gt;Hm" in drawn[-1]
        yield '</think>Hi.<tool_call>{"name": "f", "arguments": {}}</tool_call>'

    message = await show(EVENTS, source())
    assert (message.reasoning, message.text, message.calls[0].name) == ("<b>Hm", "Hi.", "f")
    assert all(part in drawn[-1] for part in (">reasoning<", ">answer<", ">call f<", "finished"))


def test_a_tools_name_stays_text_in_the_live_view(drawn):
    view = live.LiveView()
    view.add(CallStart("<b>\x1b[2J"))
    assert "call &lt;b&gt;" in drawn[-1] and "call <b>\\x1b[2J" in repr(view)


async def test_the_live_view_shows_a_failure_and_raises_it(drawn):
    with pytest.raises(MalformedCallError):
        await show(EVENTS, ['<tool_call>{"name": "f", "arguments": {"a'])
    assert "call f (cut)" in drawn[-1] and "MalformedCallError" in drawn[-1]
    with pytest.raises(StageMismatchError, match="before serialize"):
        await show(EVENTS | serialize("anthropic", model="m"), ["Hi"])
