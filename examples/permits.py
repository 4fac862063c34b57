"""Paces a call that cannot go through the gateway: python3 permits.py GATEWAY_URL API_URL"""

import json
import sys
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

GATEWAY, API = sys.argv[1:3]


def ask(route: str, body: dict[str, Any]) -> Any:
    with urlopen(Request(f"{GATEWAY}/_paceline/v1/{route}", json.dumps(body).encode())) as answer:
        return json.load(answer)


def sdk_call() -> Any:
    """Stands in for an SDK whose base URL cannot be changed."""
    try:
        return urlopen(f"{API}/items")
    except HTTPError as refusal:
        return refusal


permit = "permits/" + ask("permits", {"method": "GET", "path": "/items"})["id"]  # waits for a turn
while True:
    response = sdk_call()
    if ask(permit, {"status": response.status, "headers": dict(response.headers)})["outcome"] != "retry":
        break
    ask(f"{permit}/retry", {})  # waits as long as the provider asked
print(response.status)
