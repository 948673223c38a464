"""Runs the manual's Python examples: a page's in order, in one namespace. They may `await`.

A line such as `<!-- not run: needs vLLM -->` before a fence marks one that is only compiled.
"""

import ast
import asyncio
import re
from pathlib import Path
from textwrap import dedent

import pytest

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(
    r"(?P<not_run><!-- not run\b[^\n]*-->\s*)?^ *```python\n(?P<code>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def run_examples(page):
    text = page.read_text(encoding="utf-8")
    namespace = {"__name__": "__main__"}
    with asyncio.Runner() as runner:
        for example in EXAMPLE.finditer(text):
            # Blank lines in front make a traceback point at the page's own line.
            source = "\n" * text.count("\n", 0, example.start("code")) + dedent(example["code"])
            code = compile(source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if not example["not_run"] and (awaiting := eval(code, namespace)):
                runner.run(awaiting)
    return namespace


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)


def test_examples_share_a_namespace_and_marked_ones_are_only_compiled(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nimport asyncio\nx = 1\n```\n"
        "<!-- not run: needs vLLM -->\n\n```python\nx = 10\n```\n"
        "```python\nx += await asyncio.sleep(0, 1)\n```\n"
    )
    assert run_examples(page)["x"] == 2
    page.write_text("<!-- not run -->\n```python\nx = (\n```\n")
    with pytest.raises(SyntaxError):
        run_examples(page)
