"""Programs that know nothing of Paceline, under `paceline run`.

They call made-up hosts, so a client that slips past the proxy reaches nothing.
"""

import hashlib
import hmac
import json
import re
import sys
import textwrap

import pytest
from conftest import TOOLS

CALLS = 14
URL = "https://api.shop.test/items"

PYTHON = {
    "requests": "import requests\ndef call(): requests.get(URL).raise_for_status()",
    "requests-without-environment": """
        import requests
        session = requests.Session()
        session.trust_env = False
        def call(): session.get(URL).raise_for_status()
    """,
    "httpx": "import httpx\ndef call(): httpx.get(URL).raise_for_status()",
    "httpx-with-a-transport": """
        import asyncio, httpx
        async def get():
            async with httpx.AsyncClient(transport=httpx.AsyncHTTPTransport(retries=1)) as client:
                (await client.get(URL)).raise_for_status()
        def call(): asyncio.run(get())
    """,
    "aiohttp": """
        import asyncio, aiohttp
        async def get():
            async with aiohttp.ClientSession(raise_for_status=True) as session:
                await (await session.get(URL)).json()
        def call(): asyncio.run(get())
    """,
    "urllib3": "import urllib3\ndef call(): assert urllib3.PoolManager().request('GET', URL).status == 200",
    "urllib": "import urllib.request\ndef call(): urllib.request.urlopen(URL).read()",
    "http.client": """
        import http.client
        def call():
            connection = http.client.HTTPSConnection("api.shop.test")
            connection.request("GET", "/items")
            assert connection.getresponse().status == 200
    """,
    "httplib2": "import httplib2\ndef call(): assert httplib2.Http().request(URL)[0].status == 200",
    "stripe": """
        import stripe
        client = stripe.StripeClient("sk_test_1", base_addresses={"api": "https://api.shop.test"})
        def call(): client.v1.customers.create({"name": "A"})
    """,
}

NODE = {
    "fetch": "const call = async () => assert.ok((await (await fetch(url)).json()).target);",
    "fetch-without-tls": "const call = async () => assert.ok((await fetch(url.replace('s:', ':'))).ok);",
    "own-agent-and-roots": """
        const https = require("node:https");
        const agent = new https.Agent({ keepAlive: true, ca: require("node:tls").rootCertificates[0] });
        const call = () => https.get(url, { agent }, (answer) => answer.resume());
    """,
    "http": """
        const get = require("node:http").get;
        const call = () => get(url.replace("s:", ":"), (answer) => answer.resume());
    """,
    "axios": "const call = () => require('axios').get(url);",
    "octokit": """
        const octokit = new (require("octokit").Octokit)({ baseUrl: "https://api.shop.test", auth: "token" });
        const call = () => octokit.request("GET /items");
    """,
    "shopify": """
        const client = require("@shopify/admin-api-client").createAdminRestApiClient({
            storeDomain: "api.shop.test", apiVersion: "2026-10", accessToken: "token" });
        const call = async () => assert.ok((await client.get("products")).ok);
    """,
}


@pytest.fixture
def shop(rig):
    return rig.made_up_host("--limit", "8/s", settings='limits = ["8/s"]')


def in_python(code, python=sys.executable):
    return python, "-c", f"URL = {URL!r}\n{textwrap.dedent(code)}\nfor _ in range({CALLS}): call()"


def in_node(code, node="node"):
    start = f"const assert = require('node:assert'), url = {json.dumps(URL)};"
    return node, "-e", f"{start}{code}\nfor (let n = 0; n < {CALLS}; n++) call();"


def assert_paced(ran, stub, calls=CALLS):
    assert ran.returncode == 0, ran.stderr
    arrivals = stub.arrivals()
    assert [(it["status"], it["headers"]["host"]) for it in arrivals] == [(200, "api.shop.test")] * calls
    assert not [name for it in arrivals for name in it["headers"] if re.match("paceline|proxy", name)]
    assert re.search(rf"api\.shop\.test +{calls} +0 +0 .* 8/s \(configured\)", ran.stderr), ran.stderr
    assert "warning" not in ran.stderr


@pytest.mark.parametrize("client", PYTHON)
def test_a_python_client_is_paced(rig, shop, client):
    assert_paced(rig.run("--", *in_python(PYTHON[client])), shop)


def test_requests_is_paced_under_the_stricter_checks_of_python_3_13(rig, shop):
    code = "import sys\nassert sys.version_info[:2] == (3, 13)\n" + PYTHON["requests"]
    assert_paced(rig.run("--", *in_python(code, TOOLS / "python3.13/bin/python")), shop)


@pytest.mark.parametrize("client", NODE)
def test_a_node_client_is_paced(rig, shop, client):
    assert_paced(rig.run("--", *in_node(NODE[client])), shop)


def test_the_openai_sdk_is_paced(rig):
    settings = 'preset = "openai"\nlimits = ["8/s"]'
    stub = rig.made_up_host("--limit", "8/s", "--dialect", "openai", settings=settings)
    code = """
        import openai
        client = openai.OpenAI(api_key="key", base_url="https://api.shop.test/v1", max_retries=0)
        def call(): client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}])
    """
    assert_paced(rig.run("--", *in_python(code)), stub)


def test_boto3_is_paced_and_its_signature_holds(rig, shop):
    code = """
        import boto3
        client = boto3.client("dynamodb", "eu-west-1", endpoint_url="https://api.shop.test",
                              aws_access_key_id="id", aws_secret_access_key="secret")
        def call(): client.list_tables()
    """
    assert_paced(rig.run("--", *in_python(code)), shop)
    for arrival in shop.arrivals():
        assert arrival["headers"]["authorization"].endswith(aws_signature(arrival, "secret"))


def aws_signature(arrival, secret):
    """Version 4, from the request as it arrived."""
    headers = arrival["headers"]
    scope, names = re.search(r"Credential=id/(.*), SignedHeaders=(.*),", headers["authorization"]).groups()
    assert "host" in names.split(";")
    signed = "".join(f"{name}:{headers[name]}\n" for name in names.split(";"))
    body_hash = hashlib.sha256(arrival["body"].encode()).hexdigest()
    request = "\n".join([arrival["method"], arrival["target"], "", signed, names, body_hash])
    text = "\n".join(
        ["AWS4-HMAC-SHA256", headers["x-amz-date"], scope, hashlib.sha256(request.encode()).hexdigest()]
    )
    key = f"AWS4{secret}".encode()
    for part in [*scope.split("/"), text]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


def test_curl_is_paced(rig, shop):
    assert_paced(rig.run("curl", "--disable", "--silent", "--fail", "--parallel", f"{URL}/[1-{CALLS}]"), shop)


def test_git_is_paced(rig):
    commit = "1" * 40
    replies = [{"body": f"{commit}\trefs/heads/main\n"}, {"body": "ref: refs/heads/main\n"}]
    stub = rig.made_up_host("--limit", "8/s", settings='limits = ["8/s"]', script=replies * (CALLS // 2))
    ran = rig.run("sh", "-ec", "git ls-remote https://api.shop.test/a.git;" * (CALLS // 2))
    assert_paced(ran, stub)
    assert ran.stdout.count(f"{commit}\trefs/heads/main") == CALLS // 2


@pytest.mark.parametrize(
    "get",
    [
        "requests.get(URL, timeout=3)",
        "httpx.get(URL, timeout=3)",
        "urllib3.request('GET', URL, timeout=3, retries=False)",
        "openai.OpenAI(api_key='k', base_url=URL, timeout=3, max_retries=0).get('/', cast_to=object)",
    ],
)
def test_a_wait_for_a_turn_does_not_run_out_a_read_timeout(rig, get):
    stub = rig.made_up_host(script=[{"status": 429, "headers": {"Retry-After": "4"}, "after": "1s"}])
    ran = rig.run(sys.executable, "-c", f"import {get.split('.')[0]}\nURL = {URL!r}\n{get}")
    assert ran.returncode == 0, ran.stderr
    assert [arrival["status"] for arrival in stub.arrivals()] == [429, 200]


def test_nor_does_a_short_wait_shorten_it(rig):
    """The wait and the answer together are longer than the timeout."""
    stub = rig.made_up_host(script=[{"status": 429, "headers": {"Retry-After": "1.5"}}, {"after": "9s"}])
    ran = rig.run(sys.executable, "-c", f"import requests; requests.get({URL!r}, timeout=10)")
    assert ran.returncode == 0 and len(stub.arrivals()) == 2, ran.stderr


def test_a_slow_provider_still_does(rig):
    rig.made_up_host("--latency", "60s")
    ran = rig.run(sys.executable, "-c", f"import requests; requests.get({URL!r}, timeout=0.5)")
    assert "ReadTimeout" in ran.stderr and "gave up" not in ran.stderr


def test_the_users_own_start_up_hooks_still_run_in_a_nested_run(rig, shop):
    (rig.folder / "hooks").mkdir()
    (rig.folder / "hooks/sitecustomize.py").write_text("print('python hook')\nMARK = 1")
    (rig.folder / "hooks/hook.cjs").write_text("console.log('node hook')")
    env = {"PYTHONPATH": str(rig.folder / "hooks"), "NODE_OPTIONS": "--require ./hooks/hook.cjs"}
    python = (
        f"import sitecustomize, urllib3; print(sitecustomize.MARK, urllib3.request('GET', {URL!r}).status)"
    )
    node = f"fetch({URL!r}).then((it) => console.log(it.status))"
    script = f'"{sys.executable}" -c "{python}" && node -e "{node}"'

    for outer in [], [rig.paceline, "run"]:
        ran = rig.run(*outer, "sh", "-c", script, env=env)
        assert ran.stdout.splitlines() == ["python hook", "1 200", "node hook", "200"], ran.stderr


def test_a_client_that_slips_past_is_named(rig):
    """It is given a socket, so nothing is looked up."""
    stub = rig.stub(tls=True)
    port = stub.url.rsplit(":", 1)[1]
    code = f"""
        import socket, ssl
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.wrap_socket(socket.create_connection(("127.0.0.1", {port})), server_hostname="past.test")
    """
    ran = rig.run(sys.executable, "-c", textwrap.dedent(code))
    assert "reached past.test without Paceline" in ran.stderr
    assert (
        "past.test" not in rig.run("--skip", "past.test", sys.executable, "-c", textwrap.dedent(code)).stderr
    )


def test_other_loopback_ports_are_called_directly(rig, closed_port):
    stub = rig.stub()
    python = f"import urllib3; urllib3.request('GET', 'http://127.0.0.1:{closed_port}', retries=False)"
    node = f"fetch('http://127.0.0.1:{closed_port}').catch((it) => console.log(it.cause.code))"
    for flags in [], ["--upstream", stub.url]:
        assert "ConnectionRefusedError" in rig.run(*flags, sys.executable, "-c", python).stderr
        assert rig.run(*flags, "node", "-e", node).stdout == "ECONNREFUSED\n"


def test_a_client_that_rejects_the_certificate_is_told_the_remedy(rig, shop):
    ran = rig.run("curl", "--disable", "--silent", "--cacert", shop.ca_file, URL)
    assert ran.returncode == 60
    assert "rejected Paceline's certificate for api.shop.test" in ran.stderr
    assert "--skip api.shop.test" in ran.stderr


ECHO_SERVER = """
    const server = new (require("ws").WebSocketServer)({ host: "127.0.0.1", port: 0 });
    server.on("connection", (socket) => socket.on("message", (text) => socket.send(`${text}`)));
    server.on("listening", () => console.log(`port ${server.address().port}.`));
"""
WEBSOCKETS = {
    "python": (
        sys.executable,
        "-c",
        "from websockets.sync.client import connect\n"
        "with connect('wss://api.shop.test') as socket: socket.send('hello'); print(socket.recv())",
    ),
    "node": (
        "node",
        "-e",
        "const socket = new (require('ws'))('wss://api.shop.test').on('open', () => socket.send('hello'));"
        "socket.on('message', (text) => (console.log(`${text}`), socket.close()));",
    ),
}


@pytest.mark.parametrize("client", WEBSOCKETS)
def test_a_websocket_passes(rig, client):
    env = {"NODE_PATH": str(TOOLS / "clients/node_modules")}
    port = rig.start(["-e", ECHO_SERVER], r"port (\d+)\.", env, program="node")
    provider = f'upstream = "http://127.0.0.1:{port}"\nhosts = ["api.shop.test"]'
    (rig.folder / "paceline.toml").write_text(f"[providers.api]\n{provider}")
    ran = rig.run(*WEBSOCKETS[client])
    assert ran.stdout == "hello\n", ran.stderr
    assert "1 call to 1 host" in ran.stderr


def test_a_provider_for_every_port_of_loopback_does_not_take_the_proxys_own(rig):
    stub = rig.stub()
    (rig.folder / "paceline.toml").write_text('[providers.api]\nhosts = ["127.0.0.1"]')
    ran = rig.run(sys.executable, "-c", f"import urllib.request; urllib.request.urlopen({stub.url!r})")
    assert ran.returncode == 0 and "1 call to 1 host" in ran.stderr, ran.stderr
