"""From a conversation to its response: the server's pipeline is put together here."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

from anyio.to_thread import run_sync
from msgspec.structs import replace
from starlette.responses import JSONResponse, Response

from streamkit.engines import Engine, Sampling
from streamkit.events import Event
from streamkit.formats import Format, detect_format, get_format
from streamkit.pipeline import Pipeline, StageFunction
from streamkit.protocols import WRITERS
from streamkit.protocols.conversation import Conversation, unsupported
from streamkit.protocols.writer import new_id
from streamkit.server import metrics
from streamkit.server.choices import merged
from streamkit.server.constraints import first_call_only, needs_tag, structural_tag
from streamkit.server.prompt import Prompt, Prompter
from streamkit.server.response import PipelineResponse
from streamkit.silence import checked_seconds
from streamkit.stages import decode, detect_tools, keep_alive, serialize, split_reasoning, stop_at
from streamkit.turn import Turn


class Responder:
    """Answers conversations from one engine. `create_app` describes the arguments."""

    def __init__(
        self,
        engine: Engine[Any],
        format: str | Format | None,
        chat_template: str | None,
        stages: Sequence[StageFunction[Event, Event]],
        heartbeat: float,
        send_timeout: float | None,
    ) -> None:
        self._engine, self._stages = engine, stages
        self._heartbeat = checked_seconds("heartbeat", heartbeat)
        self._send_timeout = send_timeout and checked_seconds("send_timeout", send_timeout)
        if isinstance(format, str):
            format = get_format(format)
        self.format = format or detect_format(engine.tokenizer, chat_template)
        self._prompter = Prompter(engine, self.format, chat_template)
        # Whoever names the format vouches for the model's calls, whatever its template shows.
        self._takes_tools = format is not None or self._prompter.dialect.shows_tools
        self._events(Conversation(history=[]), Turn(self.format))  # a misfit fails at start-up

    async def count_tokens(self, protocol: str, conversation: Conversation) -> Response:
        """The answer to Anthropic's count_tokens."""
        prompt = await self._prompter.of_any_length(conversation)
        return JSONResponse({"input_tokens": prompt.length})

    async def respond(self, protocol: str, conversation: Conversation) -> Response:
        """The response, which starts the engine once it is sent. Raises for a refused request."""
        self._check(conversation)
        prompt = await self._prompter.prompt(conversation)
        calls = conversation.tool_choice != "none" and conversation.allowed != []
        turn = Turn(self.format, prompt=prompt.text, tools=conversation.tools if calls else None)
        sampling = Sampling(**conversation.sampling)
        if self._engine.takes_structural_tag and (needs_tag(conversation) or not calls):
            tag = await run_sync(structural_tag, conversation, turn)
            sampling = replace(sampling, structural_tag=tag)
        events, response_id = self._events(conversation, turn), new_id(WRITERS[protocol].id_prefix)
        runs = [
            (
                events | self._writer(protocol, conversation, response_id, choice),
                self._source(prompt, sampling, choice),
            )
            for choice in range(conversation.choices)
        ]
        pipeline, source = runs[0] if len(runs) == 1 else merged(runs, conversation)
        if conversation.stream:
            model = self._engine.model
            pipeline |= keep_alive(protocol, self._heartbeat, model=model, id=response_id)
        return PipelineResponse(pipeline, source, send_timeout=self._send_timeout)

    def _check(self, conversation: Conversation) -> None:
        if conversation.tools and not self._takes_tools:
            mend = "Start the server with a --chat-template that shows them."
            raise unsupported("This model's chat template ignores tools, so tools", mend)
        if not self._engine.takes_structural_tag and (what := needs_tag(conversation)):
            raise unsupported(what, "This engine cannot enforce it; vLLM and SGLang can.")

    def _events(self, conversation: Conversation, turn: Turn) -> Pipeline[Any, Event]:
        pipeline: Pipeline[Any, Event] = split_reasoning(turn) | detect_tools(turn)
        if not self._engine.gives_text:
            pipeline = decode(self._engine.tokenizer, continues=conversation.prefilled) | pipeline
        if conversation.stop:
            pipeline |= stop_at(conversation.stop)
        if turn.tools and not conversation.parallel_calls:
            pipeline |= first_call_only
        for stage in self._stages:
            pipeline |= stage
        return pipeline

    def _writer(
        self, protocol: str, conversation: Conversation, response_id: str, choice: int
    ) -> Pipeline[Event, Any]:
        return serialize(
            protocol,
            model=self._engine.model,
            stream=conversation.stream,
            id=response_id,
            include_usage=conversation.include_usage or conversation.choices > 1,
            native_ids=False,  # a model's own repeat from turn to turn
            on_diagnostic=metrics.count_diagnostic,
            choice=choice,
            aliases=conversation.aliases,
        )

    def _source(self, prompt: Prompt, sampling: Sampling, choice: int) -> AsyncIterator[Any]:
        if sampling.seed is not None:  # or every choice would be the same
            sampling = replace(sampling, seed=sampling.seed ^ choice)
        return metrics.measured(self._engine.generate(prompt.ids, sampling))
