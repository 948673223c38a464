"""`streamkit proxy`: the sanitizer in front of any server."""

import logging
from typing import Any

import click

from streamkit.cli.captures import recovery_options
from streamkit.errors import require
from streamkit.stages.keep_alive import INTERVAL
from streamkit.stages.stall_timeout import PATIENCE

_SECONDS = click.FloatRange(min=0)


@click.command(context_settings={"show_default": True})
@click.option("--upstream", required=True, help="The server's URL. Each request's path is added.")
@click.option("--port", type=click.IntRange(0, 65535), default=8001, help="The port to listen on.")
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option(
    "--allow-origin", "allow_origins", multiple=True, help="A web page that may call the proxy."
)
@recovery_options
@click.option(
    "--keep-alive",
    type=_SECONDS,
    default=INTERVAL,
    help="Silent seconds per heartbeat; 0 for none.",
)
@click.option(
    "--stall-timeout",
    type=_SECONDS,
    default=PATIENCE,
    help="Silent seconds after which a stream fails; 0 for never.",
)
def proxy(upstream: str, port: int, host: str, **options: Any) -> None:
    """Pass every request to one upstream server, and mend the streams that come back."""
    uvicorn = require("uvicorn", "proxy")
    app = require("streamkit.server.proxy", "proxy").proxy_app(upstream, **options)
    logging.basicConfig(format="%(levelname)s:  %(message)s")
    uvicorn.run(
        app,
        host=host,
        port=port,
        # The upstream's own headers are passed on, and a query may hold a key.
        server_header=False,
        date_header=False,
        access_log=False,
        timeout_graceful_shutdown=5,
    )
