"""The built-in presets, as the binary has them."""

import subprocess

import pytest
import requests
from conftest import PACELINE, ROOT

NAMES = sorted(path.stem for path in (ROOT / "crates/paceline-core/presets").glob("*.toml"))


@pytest.mark.parametrize("name", NAMES)
def test_a_preset_passes_check_and_is_in_the_manual(name):
    command = [PACELINE, "check", "--preset", name, "--upstream", "http://127.0.0.1"]

    assert "The configuration is valid." in subprocess.check_output(command, text=True)
    assert f"\n| `{name}` |" in (ROOT / "docs/presets.md").read_text(encoding="utf-8")


def test_a_put_to_xero_creates_once_when_its_answer_is_lost(rig):
    stub = rig.stub("--idempotency-header", "Idempotency-Key", script=[{"fault": "hang-up"}])
    gateway = rig.gateway(f'[providers.xero]\npreset = "xero"\nupstream = "{stub.url}"')

    answer = requests.put(f"{gateway}/xero/api.xro/2.0/Invoices", json={"Type": "ACCREC"}, timeout=60)

    assert (answer.status_code, answer.headers.get("Idempotent-Replayed")) == (200, "true")
    assert len(stub.arrivals()) == 2
