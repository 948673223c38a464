"""The entry point. vLLM loads it while importing itself, so it cannot import vLLM."""


def register():
    return "scripted_platform.NoDevice"
