"""`streamkit formats`: the built-in formats, or the one that a model has."""

import click

from streamkit.formats import FORMATS, detect_format
from streamkit.formats.registry import ALIASES


@click.command()
@click.argument("model", required=False)
def formats(model: str | None) -> None:
    """List the formats with their other names, or detect that of MODEL (a folder or hub name)."""
    if model:
        click.echo(detect_format(model).name)
        return
    for name in sorted(FORMATS):
        click.echo(f"{name:<16}{', '.join(ALIASES.get(name, '').split())}".rstrip())
