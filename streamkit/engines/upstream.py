"""Token servers that are already running: vLLM, SGLang and llama.cpp."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager, suppress
from functools import reduce
from io import BytesIO
from math import inf
from operator import getitem
from time import monotonic
from typing import Any, ClassVar, TypeAlias

import anyio
from msgspec import MsgspecError, Struct
from msgspec.json import decode, encode

from streamkit.engines.base import DEFAULT_SAMPLING, Engine, Item, Sampling, model_defaults
from streamkit.engines.vllm import finish_for, without_stop_token
from streamkit.errors import StreamError, UsageError, require
from streamkit.events import Chunk, Decoding, Start, Tokens, Usage
from streamkit.silence import checked_seconds
from streamkit.stages import parse_sse
from streamkit.stages.stall_timeout import PATIENCE
from streamkit.vocabulary import vocabulary_of

Json: TypeAlias = dict[str, Any]

_TIMEOUT = 10  # seconds, for all but generation, which may wait in a queue
_PROBES = 4  # of /health in each stall timeout, so that one failure ends no request


class _Server(Struct, frozen=True):
    """Each request has a connection of its own, so none can meet one that went stale."""

    url: str
    headers: dict[str, str]
    stall_timeout: float

    @asynccontextmanager
    async def open(
        self, path: str, body: Json | None = None, seconds: float | None = _TIMEOUT
    ) -> AsyncIterator[Any]:
        """A 200's content. Any failure, also in reading it, becomes a `StreamError`."""
        aiohttp = require("aiohttp", "serve")
        try:
            async with aiohttp.request(
                "POST" if body else "GET",
                self.url + path,
                data=body and BytesIO(encode(body)),
                headers=self.headers,
                timeout=aiohttp.ClientTimeout(seconds, sock_connect=_TIMEOUT),
                allow_redirects=False,
            ) as response:
                try:
                    if response.status != 200:
                        is_json = response.content_type == "application/json"
                        raise _failure(is_json and await response.json(), response.status)
                    yield response.content
                finally:
                    response.close()  # at once, since a cancelled task cannot wait for it
        # These errors' own messages would quote the URL, and any password in it.
        except TimeoutError:
            raise _late() from None
        except aiohttp.ClientError as error:
            message = f"The connection to the upstream failed ({type(error).__name__})."
            raise StreamError(message, status=503) from None
        except (ValueError, MsgspecError, LookupError, TypeError) as error:
            raise StreamError(f"The upstream's {path} is not as expected.", status=502) from error

    async def json(self, path: str, *keys: str | int, body: Json | None = None) -> Any:
        """What is under `keys` in the answer."""
        async with self.open(path, body) as content:
            return reduce(getitem, keys, decode(await content.read()))

    async def check_health(self) -> None:
        async with self.open("/health"):
            pass

    @asynccontextmanager
    async def stream(self, path: str, body: Json) -> AsyncIterator[AsyncIterator[bytes]]:
        """As `open`, but the answer's chunks, and with a limit on silence alone."""
        async with AsyncExitStack() as stack:
            with self._while_healthy():
                content = await stack.enter_async_context(self.open(path, body, None))
                first = await content.readany()
            yield _chunks(first, content, self.stall_timeout)

    @contextmanager
    def _while_healthy(self) -> Iterator[None]:
        """A queue or a prefill may take any time, so there /health is the sign of life."""

        async def renew() -> None:
            while True:
                await asyncio.sleep(self.stall_timeout / _PROBES)
                with suppress(StreamError):
                    await self.check_health()
                    scope.deadline = anyio.current_time() + self.stall_timeout

        with anyio.move_on_after(self.stall_timeout) as scope:
            renewing = asyncio.create_task(renew())
            try:
                yield
            finally:
                renewing.cancel()
        if scope.cancelled_caught:
            raise _late()


async def _chunks(chunk: bytes, content: Any, seconds: float) -> AsyncGenerator[bytes, None]:
    """`chunk`, and the rest of `content`. aiohttp's own limit on a read costs a timer a chunk."""
    loop, asked_at = asyncio.get_running_loop(), inf
    timer: asyncio.TimerHandle

    def check() -> None:
        nonlocal timer
        if (waited := monotonic() - asked_at) < seconds:
            timer = loop.call_later(seconds - max(waited, 0), check)
        else:
            content.set_exception(_late())

    timer = loop.call_later(seconds, check)
    try:
        while chunk:
            yield chunk
            asked_at = monotonic()
            chunk = await content.readany()
            asked_at = inf  # our reader's time does not count
    finally:
        timer.cancel()


def _late() -> StreamError:
    return StreamError("The upstream did not answer in time.", status=504, code="timeout")


class _Upstream(Engine[Item]):
    """A subclass supplies the request's body, and reads the events."""

    path: ClassVar[str]
    renamed: ClassVar[dict[str, str]] = {}

    def __init__(self, server: _Server, tokenizer: Any, card: Json) -> None:
        self._server = server
        self.tokenizer = tokenizer
        self.model = card["id"]
        self.context_length = card.get("max_model_len")
        self._defaults = self._model_defaults()

    @abstractmethod
    def _body(self, prompt: list[int], parameters: Json, tag: str | None) -> Json: ...

    @abstractmethod
    def _read(self, events: AsyncIterator[Json], prompt_tokens: int) -> AsyncGenerator[Item, None]:
        """The stream for these events. They raise if they run out before the reader is done."""

    async def generate(
        self, prompt: Sequence[int], sampling: Sampling = DEFAULT_SAMPLING
    ) -> AsyncGenerator[Item, None]:
        """See `Engine.generate`. Closing the connection is what aborts."""
        chosen = self._defaults | sampling.parameters()
        chosen["max_tokens"] = self.room_after(prompt, chosen.get("max_tokens"))
        parameters = {self.renamed.get(name, name): value for name, value in chosen.items()}
        body = self._body(list(prompt), parameters, sampling.structural_tag)
        async with (
            self._server.stream(self.path, body | {"stream": True}) as chunks,
            parse_sse().stream(chunks) as frames,
            aclosing(_events(frames)) as events,
            aclosing(self._read(events, len(prompt))) as items,
        ):
            async for item in items:
                yield item

    async def check_health(self) -> None:
        """See `Engine.check_health`."""
        await self._server.check_health()

    def _model_defaults(self) -> Json:
        """The model's generation_config.json, which these servers do not apply to token ids."""
        if not (name := getattr(self.tokenizer, "name_or_path", "")):
            return {}
        try:
            config = require("transformers", "serve").GenerationConfig.from_pretrained(name)
        except OSError:  # the model has none
            return {}
        return model_defaults(config)


async def _events(frames: AsyncIterator[Any]) -> AsyncGenerator[Json, None]:
    async for frame in frames:
        if (data := frame.data) and data != "[DONE]":
            if "error" in (payload := decode(data)):
                raise _failure(payload, 500)
            yield payload
    raise StreamError("The upstream's stream ended before the answer did.", status=502)


def _failure(payload: Any, status: int) -> StreamError:
    """Only a request's own fault is told in the upstream's words."""
    error = payload.get("error", payload) if isinstance(payload, dict) else payload
    if not isinstance(error, dict):
        error = {"message": error}
    status = error["code"] if isinstance(error.get("code"), int) else status
    if status in (400, 422):
        cause = error.get("message") or "it gave no reason."
        return StreamError(f"The upstream refused the request: {cause}", status=400)
    busy = status in (429, 503)
    return StreamError(f"The upstream failed with status {status}.", status=503 if busy else 502)


class _VLLM(_Upstream[Tokens]):
    path = "/v1/completions"

    async def render(self, messages: list[Json], **options: Any) -> list[int]:
        own = ("tools", "add_generation_prompt", "continue_final_message")
        body = {name: options.pop(name) for name in own if name in options}
        body |= {"model": self.model, "messages": messages, "chat_template_kwargs": options}
        return list(await self._server.json("/tokenize", "tokens", body=body))

    def _model_defaults(self) -> Json:
        return {}  # vLLM applies them, as its operator has set them

    def _body(self, prompt: list[int], parameters: Json, tag: str | None) -> Json:
        return {
            **parameters,
            "model": self.model,
            "prompt": prompt,
            "return_token_ids": True,
            "stream_options": {"include_usage": True},
            "structured_outputs": tag and {"structural_tag": tag},
        }

    async def _read(
        self, events: AsyncIterator[Json], prompt_tokens: int
    ) -> AsyncGenerator[Tokens, None]:
        event, reason = await anext(events), None
        yield Start(prompt_tokens)
        while event["choices"]:
            choice = event["choices"][0]
            reason = choice.get("finish_reason")
            if ids := without_stop_token(choice.get("token_ids") or (), reason):
                yield ids
            event = await anext(events)
        usage = event["usage"]
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
        yield finish_for(reason, Usage(prompt_tokens, usage["completion_tokens"], cached))


class _SGLang(_Upstream[Tokens]):
    path = "/generate"
    renamed: ClassVar = {"max_tokens": "max_new_tokens", "seed": "sampling_seed"}

    def _body(self, prompt: list[int], parameters: Json, tag: str | None) -> Json:
        if parameters.get("top_k") == 0:
            parameters["top_k"] = -1  # its only way to say "all"
        return {"input_ids": prompt, "sampling_params": {**parameters, "structural_tag": tag}}

    async def _read(
        self, events: AsyncIterator[Json], prompt_tokens: int
    ) -> AsyncGenerator[Tokens, None]:
        start, count = None, 0
        async for event in events:
            meta = event["meta_info"]
            ending = meta["finish_reason"] or {}
            if (reason := ending.get("type")) == "abort":
                raise _failure({"error": ending}, ending.get("status_code") or 503)
            if start is None:
                yield (start := Start(prompt_tokens, meta.get("cached_tokens", 0)))
            # The ids are cumulative or not, by a server flag; the new ones are last either way.
            new, count = meta["completion_tokens"] - count, meta["completion_tokens"]
            if new and (ids := without_stop_token(event["output_ids"][-new:], reason)):
                yield ids
            if reason:
                yield finish_for(reason, Usage(prompt_tokens, count, start.cached_tokens))
                return


class _LlamaCpp(_Upstream[Chunk]):
    """Its stream lacks the ids that end inside a character, so this engine gives text."""

    path = "/completion"
    renamed: ClassVar = {"max_tokens": "n_predict", "repetition_penalty": "repeat_penalty"}
    gives_text = True
    takes_structural_tag = False

    def _body(self, prompt: list[int], parameters: Json, tag: str | None) -> Json:
        if tag:
            raise StreamError("llama.cpp cannot follow a structural tag.", status=400)
        return {**parameters, "prompt": prompt, "return_tokens": True}

    async def _read(
        self, events: AsyncIterator[Json], prompt_tokens: int
    ) -> AsyncGenerator[Chunk, None]:
        event, vocabulary = await anext(events), vocabulary_of(self.tokenizer)
        yield Start(prompt_tokens)
        yield (decoding := Decoding(vocabulary.controls))
        while not event["stop"]:
            decoding.tokens = event["tokens_predicted"]
            # A control token has no content, and only the next event tells if it ended the turn.
            control = vocabulary.control_by_id.get(event["tokens"][-1]) if event["tokens"] else None
            if text := event["content"].removesuffix(control or ""):
                yield text
            event = await anext(events)
            if control and event.get("stop_type") != "eos":
                yield control
        cached = event["timings"].get("cache_n", 0)
        reason = "stop" if event["stop_type"] in ("eos", "word") else "length"
        yield finish_for(reason, Usage(prompt_tokens, event["tokens_predicted"], cached))


async def connect(
    url: str, tokenizer: Any, *, api_key: str | None = None, stall_timeout: float | None = PATIENCE
) -> Engine[Any]:
    """The engine for the vLLM, SGLang or llama.cpp server at `url`. It needs asyncio.

    The server says which it is, its model's name and its context length. `tokenizer` must be that
    model's. A request fails if the server is silent for `stall_timeout` seconds, unless it is None.
    Until its answer begins, a request waits for as long as the server's /health passes.
    """
    headers = {"content-type": "application/json"}
    if api_key:
        headers["authorization"] = f"Bearer {api_key}"
    patience = checked_seconds("stall_timeout", stall_timeout or inf)
    server = _Server(url.rstrip("/").removesuffix("/v1"), headers, patience)
    try:
        card = await server.json("/v1/models", "data", 0)
        if (owner := card.get("owned_by")) == "llamacpp":
            context = await server.json("/props", "default_generation_settings", "n_ctx")
            card["max_model_len"] = context
    except StreamError as error:
        raise UsageError(
            f"{error} Check that it is running, that its URL is like http://127.0.0.1:8000, "
            "and any key that it needs."
        ) from None
    kinds: dict[str, type[_Upstream[Any]]] = {"sglang": _SGLang, "llamacpp": _LlamaCpp}
    return kinds.get(owner, _VLLM)(server, tokenizer, card)
