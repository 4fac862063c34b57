"""What scripts/package has built, installed outside the checkout and run with no Rust in PATH."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap

import pytest
import requests
from conftest import ROOT

PACKAGES = ROOT / "target/packages"
URL = "https://api.shop.test/items"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder with both packages, whose `bin` is all of PATH."""
    folder = tmp_path_factory.mktemp("installed")
    (wheel,) = PACKAGES.glob("*.whl")
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    subprocess.run([folder / "venv/bin/pip", "install", "--quiet", "--no-index", wheel], check=True)
    npm = ["npm", "install", "--offline", "--no-audit", "--no-fund", "--prefix", folder]
    subprocess.run([*npm, *PACKAGES.glob("*.tgz")], check=True)
    (folder / "bin").mkdir()
    (folder / "bin/node").symlink_to(shutil.which("node"))
    return folder


@pytest.fixture(params=["venv/bin/paceline", "node_modules/.bin/paceline"])
def paceline(request, installed, rig, monkeypatch):
    monkeypatch.setenv("PATH", str(installed / "bin"))
    monkeypatch.setenv("PACELINE_DATA", str(rig.folder / "data"))
    monkeypatch.setenv("TMPDIR", str(rig.folder))
    rig.paceline = installed / request.param
    return rig.paceline


def test_a_package_runs_a_paced_script(rig, installed, paceline):
    stub = rig.made_up_host("--limit", "8/s", settings='limits = ["8/s"]')
    python = f"import urllib.request\nfor _ in range(10): urllib.request.urlopen({URL!r})"
    node = f"for (let n = 0; n < 10; n++) fetch({URL!r})"

    for command in (installed / "venv/bin/python", "-c", python), ("node", "-e", node):
        ran = rig.run("--", *command)
        assert ran.returncode == 0 and "10 calls to 1 host" in ran.stderr, ran.stderr

    assert [arrival["status"] for arrival in stub.arrivals()] == [200] * 20


def test_the_command_keeps_its_end(rig, paceline):
    assert rig.run("node", "-e", "process.exit(7)").returncode == 7
    assert rig.run("node", "-e", "process.kill(process.pid, 'SIGTERM')").returncode == -signal.SIGTERM


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_command_once(paceline, send):
    code = """
        let count = 0;
        process.on("SIGINT", () => count++ || setTimeout(() => process.exit(40 + count), 1000));
        setTimeout(() => {}, 60_000);
        setTimeout(console.log, 500, "ready");
    """
    command = [paceline, "run", "node", "-e", code]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        send(process.pid, signal.SIGINT)
        assert process.wait() == 41


def test_killing_it_outright_kills_the_command(paceline):
    code = "setTimeout(console.log, 500, 'ready'); setTimeout(console.log, 60_000, 'alive')"
    with subprocess.Popen([paceline, "run", "node", "-e", code], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.kill()
        assert process.stdout.read() == b""


def in_python(installed, rig, code):
    env = os.environ | {"PATH": str(installed / "bin"), "PACELINE_DATA": str(rig.folder / "data")}
    command = [installed / "venv/bin/python", "-W", "error", "-c", textwrap.dedent(code)]
    return subprocess.run(command, cwd=rig.folder, env=env, capture_output=True, text=True, check=False)


def test_the_module_serves_a_gateway(rig, installed):
    rig.paceline = installed / "venv/bin/paceline"
    stub = rig.stub("--limit", "8/s")
    code = f"""
        import paceline, urllib.request
        with paceline.serve(preset="openai", upstream={stub.url!r}, limit="8/s") as gateway:
            for _ in range(12): urllib.request.urlopen(f"{{gateway.url}}/v1/models").close()
            print(gateway.status()["providers"]["default"]["scopes"][0]["limits"][0]["limit"])
    """
    ran = in_python(installed, rig, code)
    assert (ran.stdout, ran.stderr) == ("8/s\n", "")
    assert [arrival["status"] for arrival in stub.arrivals()] == [200] * 12
    assert list(installed.glob("venv/lib/*/site-packages/paceline/py.typed"))


def test_the_module_says_why_a_gateway_did_not_start(rig, installed):
    ran = in_python(installed, rig, "import paceline; paceline.serve(preset='opnai')")
    assert "StartError: there is no preset `opnai` (did you mean `openai`?)" in ran.stderr


def test_a_gateway_does_not_outlive_a_killed_notebook(rig, installed):
    code = """
        import os, paceline
        print(paceline.serve(upstream="http://127.0.0.1:9").url, flush=True)
        os.kill(os.getpid(), 9)
    """
    # The gateway shares that standard output, so this returns only once it has ended.
    ran = in_python(installed, rig, code)
    assert ran.returncode == -signal.SIGKILL
    with pytest.raises(requests.ConnectionError):
        requests.get(ran.stdout.strip(), timeout=60)
