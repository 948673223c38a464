"""The trace's page, in Chromium."""

import pytest
from playwright.sync_api import expect

from streamkit import Turn
from streamkit.stages import detect_tools, serialize, split_reasoning
from streamkit.trace import Trace, chunks_of

TURN = Turn("inkling", prompt="<|message_model|>", tools=[{"name": "get_weather"}])
PIPELINE = split_reasoning(TURN) | detect_tools(TURN) | serialize("anthropic", model="m")
CALL = 'get_weather<|content_invoke_tool_json|>{"name":"get_weather","args":{"a":1}}<|end_message|>'


@pytest.fixture
def visit(page, tmp_path):
    """Opens a trace's page, which must neither fail nor fetch anything."""
    path, faults, requests = tmp_path / "trace.html", [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: requests.append(request.url))

    def open_page(trace):
        trace.save(path)
        page.goto(path.as_uri())

    yield open_page
    assert (faults, requests) == ([], [path.as_uri()])


def test_stepping_shows_a_name_held_and_then_reclassified(page, visit):
    visit(Trace.of(PIPELINE, chunks_of(CALL)))
    now, details = page.locator(".column.now"), page.locator("#details")
    expect(page.locator("#labels b")).to_have_text(["input", *repr(PIPELINE).split(" | ")])
    page.keyboard.press("Home")
    expect(now.locator(".bar")).to_have_text("get")
    page.get_by_label("Forward").click()
    expect(details).to_contain_text("holds 'get_weather'")
    page.keyboard.press("ArrowRight")
    expect(now.locator(".verdict")).to_have_text("→ call header")
    page.get_by_label("Back").click()
    expect(page.locator("#position")).to_contain_text("2 /")
    page.locator("#result span", has_text="1").click()
    expect(details).to_contain_text("input_json_delta")
    expect(page.locator("#result h3")).to_have_text(["call get_weather"])


def test_play_runs_to_the_end_and_stops(page, visit):
    trace = Trace.of(PIPELINE, chunks_of(CALL))
    page.clock.install()
    visit(trace)
    page.get_by_label("Play").click()
    expect(page.get_by_label("Play")).to_have_attribute("aria-pressed", "true")
    page.clock.run_for(60_000)
    expect(page.locator("#slider")).to_have_value(str(len(trace.moments) - 1))
    expect(page.get_by_label("Play")).to_have_attribute("aria-pressed", "false")


def test_it_opens_on_a_failure(page, visit):
    visit(Trace.of(PIPELINE, chunks_of(CALL.replace("1}}", "1,,}}"))))
    expect(page.locator("#problem")).to_have_text("1 problem")
    expect(page.locator("#details")).to_contain_text("MalformedCallError")
    expect(page.locator("#result h3")).to_have_text("call get_weather (cut)")


def test_model_text_stays_text(page, visit):
    text = '</script><!--<script><img src=x onerror="alert(1)">$data &amp; \u2028\u202e'
    visit(Trace.of(PIPELINE, ["<|content_text|>", text], title=text))
    assert page.locator("#result p").text_content() == text
    assert page.locator("h1").text_content() == text
    assert page.locator("img").count() == 0


def test_a_long_trace_draws_only_what_is_near(page, visit):
    visit(Trace.of(PIPELINE, ["<|content_text|>", *(f" w{number}" for number in range(2, 10_001))]))
    page.locator("#slider").fill("7776")
    expect(page.locator(".column.now .chip").first).to_have_text("·w7777")
    expect(page.locator("#result .now")).to_be_in_viewport()
    expect(page.locator(".column.now")).to_be_in_viewport()
    assert page.locator("*").count() < 4000


def test_it_follows_the_colour_scheme(page, visit):
    visit(Trace.of(PIPELINE, chunks_of(CALL)))
    colours = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2


def test_a_trace_that_has_not_run(page, visit):
    visit(Trace(PIPELINE))
    expect(page.locator("#details-title")).to_contain_text("not taken any input")
