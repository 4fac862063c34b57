"""`paceline serve` as a child process."""

from __future__ import annotations

import json
import logging
import os
import subprocess
import threading
import urllib.request
from collections.abc import Iterable, Sequence
from typing import Any

from ._binary import binary

FREE_PORT = "127.0.0.1:0"
# A gateway ends by itself within this long of being asked to.
STOP_TIMEOUT_S = 30
LEVELS = {"ERROR": logging.ERROR, "WARN": logging.WARNING}

logger = logging.getLogger("paceline")


class StartError(RuntimeError):
    """The gateway did not start. The message names the cause and the remedy."""


def serve(
    *,
    preset: str | None = None,
    upstream: str | None = None,
    limit: str | list[str] | tuple[str, ...] = (),
    concurrency: int | None = None,
    max_wait: str | None = None,
    ca_file: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    data: str | os.PathLike[str] | None = None,
    observe: bool = False,
) -> Gateway:
    """Starts a gateway on free loopback ports. Each argument is the flag of `paceline serve` with that name.

    The gateway runs until its `with` block ends, `close` is called, or this process ends. Its log goes to the
    logger `paceline`.
    """
    values = {
        "preset": preset,
        "upstream": upstream,
        "concurrency": concurrency,
        "max-wait": max_wait,
        "ca-file": ca_file,
        "config": config,
        "data": data,
    }
    flags = [f"--{name}={value}" for name, value in values.items() if value is not None]
    flags += [f"--limit={rate}" for rate in (limit if isinstance(limit, (list, tuple)) else [limit])]
    return Gateway([*flags, "--observe"] if observe else flags)


class Gateway:
    """A running gateway. `serve` makes one."""

    url: str
    """The base URL for a client. With `config`, add `/` and a provider's name."""
    admin_url: str
    """The dashboard and the admin API."""

    def __init__(self, flags: Sequence[str]) -> None:
        self._process = subprocess.Popen(
            [binary(), "serve", "--log-format=json", "--log-level=info", *flags],
            env={**os.environ, "PACELINE_LISTEN": FREE_PORT, "PACELINE_ADMIN_LISTEN": FREE_PORT},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            # Interrupting a notebook's cell must not stop it.
            start_new_session=True,
        )
        # A notebook's kernel is often killed outright. That closes this pipe, which stops the gateway.
        stopper = ["/bin/sh", "-c", 'read -r _; kill "$1"', "sh", str(self._process.pid)]
        self._stopper = subprocess.Popen(stopper, stdin=subprocess.PIPE, start_new_session=True)
        try:
            ready = _wait_until_ready(self._process.stderr or [])
        except BaseException:
            self.close()
            self._pass_on_log()
            raise
        self.url, self.admin_url = ready["listen"], ready["admin"]
        threading.Thread(target=self._pass_on_log, daemon=True).start()

    def status(self) -> dict[str, Any]:
        """Who waits for what, and what each limit has left: the answer of `/v1/status`."""
        token = os.environ.get("PACELINE_ADMIN_TOKEN")
        headers = {"Paceline-Token": token} if token else {}
        request = urllib.request.Request(f"{self.admin_url}/v1/status", headers=headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=30) as answer:
            status: dict[str, Any] = json.load(answer)
        return status

    def close(self) -> None:
        """Lets the calls in hand end, saves the counts, and stops. It may be called again."""
        self._stopper.kill()
        self._stopper.wait()
        if self._stopper.stdin:
            self._stopper.stdin.close()
        self._process.terminate()
        try:
            self._process.wait(STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def __enter__(self) -> Gateway:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _pass_on_log(self) -> None:
        if self._process.stderr:
            with self._process.stderr as lines:
                for line in lines:
                    _log(_parse(line) or {"level": "ERROR", "message": line.rstrip()})


def _wait_until_ready(lines: Iterable[str]) -> dict[str, Any]:
    plain_text = ""
    for line in lines:
        event = _parse(line)
        if event is None:
            plain_text += line
        elif event["message"] == "ready":
            return event
        else:
            _log(event)
    cause = plain_text.partition("\nUsage:")[0].strip().removeprefix("error: ")
    raise StartError(cause or "the gateway ended without a word")


def _parse(line: str) -> dict[str, Any] | None:
    try:
        event = json.loads(line)
    except ValueError:
        return None
    return event if isinstance(event, dict) and "message" in event else None


def _log(event: dict[str, Any]) -> None:
    provider = f"{event['provider']}: " if "provider" in event else ""
    logger.log(LEVELS.get(event["level"], logging.INFO), "%s%s", provider, event["message"])
