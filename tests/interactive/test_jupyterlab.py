"""The playground in real JupyterLab."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time

import pytest
from notebooks import EXAMPLES
from playwright.sync_api import expect
from serving import free_port

OFFLINE = [
    "--LabApp.news_url=None",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
]


@pytest.fixture
def playground_url(tmp_path):
    shutil.copy(EXAMPLES / "playground.ipynb", tmp_path)
    settings = tmp_path / "lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text(json.dumps({"fetchNews": "false"}))
    port, token = free_port(), secrets.token_hex()
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", f"--port={port}"]
    environment = os.environ | {
        "JUPYTER_CONFIG_DIR": str(tmp_path),
        "JUPYTER_DATA_DIR": str(tmp_path),
        "JUPYTER_TOKEN": token,
    }
    with subprocess.Popen(command + OFFLINE, cwd=tmp_path, env=environment) as lab:
        try:
            while not listens(port):
                assert lab.poll() is None
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/doc/tree/playground.ipynb?token={token}"
        finally:
            lab.terminate()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def run_all(page, url):
    page.goto(url)
    expect(page.get_by_text("(ipykernel) | Idle")).to_be_visible()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()


def test_moving_a_widget_redraws_the_trace(page, playground_url):
    run_all(page, playground_url)
    trace = page.frame_locator("iframe[title=Trace]")
    expect(trace.locator("h1")).to_have_text("hermes → anthropic")
    page.get_by_label("Protocol").select_option("openai-chat")
    expect(trace.locator("h1")).to_have_text("hermes → openai-chat")
    page.get_by_label("Output", exact=True).fill("<think>Hm</think>Hi")
    page.locator(".noUi-handle").press("ArrowRight")
    expect(trace.locator("#position")).to_contain_text("/ 21")  # a character each, Finish, the end
    trace.get_by_role("button", name="Next decision").click()
    expect(trace.locator("#details")).to_contain_text("becomes markup")
