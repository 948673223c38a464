"""Have vLLM's and SGLang's own parsers read the replies that our tests read.

A format's definition and its test dialect come from one hand, so each needs this outside check.
Prints which peers agree on each format's calls and reasoning. Run by `make check-peers`.
"""

import json
import logging
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from dialects import DIALECTS
from peers import import_sglang, tokenizer_for
from replies import TOOLS, summary, turn_for

from streamkit import parse
from streamkit.formats import FORMATS, get_format

CALLS = [
    {"name": "get_weather", "arguments": {"city": "San José", "days": 2}},
    {"name": "edit", "arguments": {"path": "a b.txt", "force": True, "tags": ["x", "y"]}},
]
ONE_CALL_A_TURN = {"gigachat3", "internlm", "phi4-mini-json", "harmony", "beam"}
REASONING, TEXT = "Let me think.", "It is sunny."


def vllm_request():
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

    return ChatCompletionRequest(model="m", messages=[], tools=TOOLS, tool_choice="auto")


def vllm_calls(parser, name, output):
    from vllm.tool_parsers import ToolParserManager

    request = vllm_request()
    reader = ToolParserManager.get_tool_parser(parser)(tokenizer_for(name), request.tools)
    calls = reader.extract_tool_calls(output, request).tool_calls
    return [(call.function.name, call.function.arguments) for call in calls]


def vllm_reasoning(parser, name, output):
    from vllm.reasoning import ReasoningParserManager

    switches = {"enable_thinking": True, "thinking": True, "reasoning_effort": "high"}
    make = ReasoningParserManager.get_reasoning_parser(parser)
    reader = make(tokenizer_for(name), chat_template_kwargs=switches)
    return reader.extract_reasoning(output, vllm_request())


def sglang_calls(parser, name, output):
    from sglang.srt.entrypoints.openai.protocol import Tool
    from sglang.srt.function_call.function_call_parser import FunctionCallParser

    reader = FunctionCallParser([Tool(**tool) for tool in TOOLS], parser, tokenizer_for(name))
    return [(call.name, call.parameters) for call in reader.parse_non_stream(output)[1]]


def sglang_reasoning(parser, name, output):
    from sglang.srt.parser.reasoning_parser import ReasoningParser

    return ReasoningParser(parser, tokenizer=tokenizer_for(name)).parse_non_stream(output)


def parsers():
    """Each of the peers' parsers: its peer, its job, its name and how to run it."""
    import_sglang()
    from sglang.srt.function_call.function_call_parser import FunctionCallParser
    from sglang.srt.parser.reasoning_parser import ReasoningParser
    from vllm.reasoning import ReasoningParserManager
    from vllm.tool_parsers import ToolParserManager

    for peer, job, names, run in (
        ("vLLM", "calls", ToolParserManager.list_registered(), vllm_calls),
        ("vLLM", "reasoning", ReasoningParserManager.list_registered(), vllm_reasoning),
        ("SGLang", "calls", FunctionCallParser.ToolCallParserEnum, sglang_calls),
        ("SGLang", "reasoning", ReasoningParser.DetectorMap, sglang_reasoning),
    ):
        yield from (
            (peer, job, name, run) for name in names if name not in ("hf", "response_template")
        )


def agrees(job, parser, run, name):
    dialect = DIALECTS[name]
    if job == "reasoning":
        output = dialect.write(REASONING, TEXT)
        ours = summary(parse(output, turn_for(name)))
        # Some parsers expect the prompt to have held the opener.
        tries = [run(parser, name, text) for text in (output, output[output.index(REASONING) :])]
        theirs = [[(part or "").strip() for part in parts] for parts in tries]
        return [ours["reasoning"], ours["text"]] == [REASONING, TEXT] and [
            REASONING,
            TEXT,
        ] in theirs
    calls = CALLS[:1] if name in ONE_CALL_A_TURN else CALLS
    output = dialect.write(calls=calls) + "<|call|>" * (name in ("harmony", "beam"))
    theirs = [{"name": n, "arguments": json.loads(a)} for n, a in run(parser, name, output)]
    return theirs == summary(parse(output, turn_for(name)))["calls"] == calls


def main():
    logging.disable()
    agreed = {name: {"calls": set(), "reasoning": set()} for name in FORMATS}
    for peer, job, parser, run in parsers():
        name = get_format(parser).name
        try:
            outcome = agrees(job, parser, run, name) or "differs"
        except Exception as error:  # some parsers need their model's own tokenizer or server
            outcome = f"could not run: {error!r:.100}"
        if outcome is True:
            agreed[name][job].add(peer)
        else:
            print(f"{peer} {job} parser {parser} on {name}: {outcome}", file=sys.stderr)
    for name, jobs in agreed.items():
        print(
            name,
            *(f"{job}: {', '.join(sorted(peers)) or '-'}" for job, peers in jobs.items()),
            sep="\t",
        )


if __name__ == "__main__":
    main()
