"""General HTTP clients, through the gateway to a provider with a private CA."""

import json
import subprocess

import pytest
import requests


def with_curl(url, body):
    command = ["curl", "--disable", "--silent", "--fail", "--max-time", "60", "--data-binary", "@-", url]
    return json.loads(subprocess.run(command, input=body.encode(), capture_output=True, check=True).stdout)


def with_requests(url, body):
    return requests.post(url, data=body.encode(), timeout=60).json()


@pytest.mark.parametrize("post", [with_curl, with_requests])
def test_a_refused_write_is_sent_again_unchanged_over_tls(rig, post):
    stub = rig.stub(script=[{"status": 429, "headers": {"Retry-After": "0.2"}}], tls=True)
    gateway = rig.gateway(f'[providers.shop]\nupstream = "{stub.url}/v2"\nca_file = "{stub.ca_file}"')

    echo = post(f"{gateway}/shop/a%2Fb?q=1+2", "größe=9")

    assert echo == {"method": "POST", "target": "/v2/a%2Fb?q=1+2", "body": "größe=9"}
    refused, accepted = stub.arrivals()
    assert accepted["at_s"] - refused["at_s"] >= 0.2


def test_a_provider_whose_ca_is_not_configured_gets_nothing(rig):
    stub = rig.stub(tls=True)
    gateway = rig.gateway(f'[providers.shop]\nupstream = "{stub.url}"\nretry.attempts = 1')

    answer = requests.get(f"{gateway}/shop/items", timeout=60)

    assert answer.status_code == 502
    assert "certificate" in answer.json()["detail"]
    assert stub.arrivals() == []
