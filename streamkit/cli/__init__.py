"""The `streamkit` command. Each subcommand's module is imported only when it is needed."""

import sys
from importlib import import_module
from io import TextIOWrapper
from typing import Any

import click

from streamkit.cli.inputs import printable
from streamkit.errors import StreamError, UsageError

# A command is the function of the same name in the module of the same name.
COMMANDS = ["check", "demo", "formats", "parse", "proxy", "sanitize", "serve", "trace"]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"streamkit.cli.{cmd_name}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (UsageError, StreamError) as error:
            raise click.ClickException(printable(str(error))) from error


@click.group(cls=_Commands)
@click.version_option(package_name="streamkit-llm")
def main() -> None:
    """Turn a model's tokens into correct Anthropic and OpenAI streams."""
    if isinstance(sys.stdout, TextIOWrapper):  # Windows would write a pipe in its own code page
        sys.stdout.reconfigure(encoding="utf-8")
