"""The client-side transports, under the official SDKs."""

import asyncio
import gzip

import anthropic
import httpx2
import openai
import pytest
from serving import QUESTION, TOOLS, call, listening, until
from streams import CASES, written
from upstreams import EVENT_STREAM, Upstream, forever, sdk_calls

from streamkit import Text
from streamkit.transport import AsyncSanitizeTransport, SanitizeTransport


@pytest.mark.parametrize("name", ["a-index-gap", "c-all-index-0", "r-no-output-index"])
async def test_the_async_sdks_get_the_calls_of_a_broken_stream(name):
    case = CASES[name]
    sdk = anthropic if case["protocol"] == "anthropic" else openai
    http = sdk.DefaultAsyncHttpxClient(transport=AsyncSanitizeTransport())
    async with listening(Upstream(case["sse"])) as url:
        names = await sdk_calls(case["protocol"], url, http_client=http)
    assert names == [call["name"] for call in case["expect"]["calls"]]


async def test_the_sync_sdk_recovers_a_raw_call_from_a_compressed_stream():
    sse = gzip.compress(written("anthropic", Text(call(city="Oslo"))))

    def ask(url):
        http = anthropic.DefaultHttpxClient(transport=SanitizeTransport(format="hermes"))
        asked = {"model": "m", "max_tokens": 9, "messages": QUESTION, "tools": TOOLS["anthropic"]}
        with (
            anthropic.Anthropic(base_url=url, api_key="k", http_client=http) as client,
            client.messages.stream(**asked) as stream,
        ):
            return stream.get_final_message().content

    async with listening(Upstream(sse, headers=EVENT_STREAM | {"content-encoding": "gzip"})) as url:
        [block] = await asyncio.to_thread(ask, url)
    assert (block.name, block.input) == ("get_weather", {"city": "Oslo"})


async def test_a_stream_that_cannot_be_mended_raises_the_sdks_error_and_is_closed():
    upstream = Upstream(CASES["a-spliced-retry"]["sse"], forever)
    http = httpx2.AsyncClient(transport=AsyncSanitizeTransport())
    async with listening(upstream) as url:
        with pytest.raises(anthropic.APIStatusError, match="second message"):
            await sdk_calls("anthropic", url, http_client=http)
        await until(lambda: not upstream.open)


def test_other_responses_are_the_inner_transports_own():
    reply = httpx2.Response(200, json={"a": 1})
    transport = SanitizeTransport(httpx2.MockTransport(lambda request: reply))
    assert transport.handle_request(httpx2.Request("POST", "http://test/v1/messages")) is reply
