"""Runs the real Codex CLI and opencode against a server, with telemetry and updates off."""

import json
import subprocess
from pathlib import Path

PACKAGES = Path(__file__).parents[2] / ".venv-agents/node_modules"

_CODEX_CONFIG = """
model = "{model}"
model_provider = "streamkit"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.exporter = "none"
otel.metrics_exporter = "none"
[model_providers.streamkit]
name = "streamkit"
base_url = "{url}/v1"
wire_api = "responses"
env_key = "STREAMKIT_API_KEY"
request_max_retries = 0
stream_max_retries = 0
"""
_OPENCODE_OFF = (
    "AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE",
    "EXTERNAL_SKILLS", "PROJECT_CONFIG",
)  # fmt: skip


def codex(url, key, home, model):
    """The items of Codex's one turn."""
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(_CODEX_CONFIG.format(model=model, url=url))
    program = next(PACKAGES.glob("@openai/codex-*/vendor/*/bin/codex"))
    command = [program, "exec", "--skip-git-repo-check", "-s", "read-only", "--json", "--ephemeral"]
    events = _run([*command, "Multiply 6 by 7."], home, STREAMKIT_API_KEY=key)
    assert events[-1]["type"] == "turn.completed"
    return [event["item"] for event in events if event["type"] == "item.completed"]


def opencode(url, key, home, sdk):
    """The parts of opencode's one turn."""
    provider = {
        "npm": f"@ai-sdk/{sdk}",
        "options": {"baseURL": f"{url}/v1", "apiKey": key},
        "models": {"m": {"limit": {"context": 32000, "output": 4000}}},
    }
    config = {"autoupdate": False, "share": "disabled", "provider": {"streamkit": provider}}
    (home / "opencode.json").write_text(json.dumps(config))
    program = min(PACKAGES.glob("opencode-*/bin/opencode"), key=lambda path: len(str(path)))
    command = [program, "run", "--pure", "--title", "t", "--format", "json", "--thinking"]
    off = {f"OPENCODE_DISABLE_{name}": "1" for name in _OPENCODE_OFF}
    events = _run(
        [*command, "-m", "streamkit/m", "Read the note."],
        home,
        OPENCODE_CONFIG=str(home / "opencode.json"),
        **off,
    )
    return [event["part"] for event in events]


def _run(command, home, **environment):
    done = subprocess.run(
        command,
        cwd=home,
        env={"HOME": str(home), "PATH": "/usr/bin:/bin", **environment},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=120,
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    return [json.loads(line) for line in done.stdout.splitlines()]
