"""Tests against real engines. The Makefile's test-vllm, test-model and test-gpu run them."""

import os

import pytest

collect_ignore_glob = [] if "STREAMKIT_TIER" in os.environ else ["*"]


@pytest.fixture(scope="session")
def script(tmp_path_factory):
    """Sets what the scripted model says. Engines started after this fixture follow it."""
    from harness import Script

    path = tmp_path_factory.mktemp("script") / "script.json"
    os.environ["SCRIPT_FILE"] = str(path)
    return Script(path)
