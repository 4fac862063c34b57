"""Starts a Paceline gateway from Python, for notebooks and tests.

    with paceline.serve(preset="openai") as gateway:
        client = OpenAI(base_url=f"{gateway.url}/v1")

To pace a whole program with no change to it, use the command instead: `paceline run -- python job.py`.
"""

from ._gateway import Gateway, StartError, serve

__all__ = ["Gateway", "StartError", "serve"]
