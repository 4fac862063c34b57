"""Sends a Python program's calls through `paceline run`, where its clients would not go by themselves.

Python runs this at its start, because its folder is first in PYTHONPATH. It imports no client: each is
changed when the program imports it. Annotations are quoted, so that old versions of Python can read it.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

FOLDER = os.path.dirname(os.path.abspath(__file__))
PROXY_HOST = "127.0.0.1"
HEARTBEAT = "Paceline-Heartbeat"
MAX_NOTED_HOSTS = 1000

settings: "dict[str, Any]" = {}
noted_hosts: "set[str]" = set()


def setting(name: str) -> "Any":
    if not settings:
        import json

        try:
            with open(os.path.join(FOLDER, "run.json"), encoding="utf-8") as file:
                settings.update(json.load(file))
        except OSError:
            # The run has ended, and left this process behind.
            settings.update(port=0, noProxy=["*"], skip=[], loopback=[])
    return settings[name]


def is_paced(host: str, port: "int | None") -> bool:
    """The proxy decides again, so a host that is taken for paced by mistake still passes untouched."""
    host = host.lower().strip("[]").rstrip(".")
    if is_proxy(host, port):
        return False
    name = f"[{host}]" if ":" in host else host
    spellings = (host, name, f"{name}:{port}")

    def fits(pattern: str) -> bool:
        return any(it.endswith(pattern[1:]) if pattern[:1] == "*" else it == pattern for it in spellings)

    domains = [entry.lower().lstrip("*.") for entry in setting("noProxy")]
    if any(fits(domain) or fits("*." + domain if domain else "*") for domain in domains):
        return False
    is_loopback = host in ("::1", "0.0.0.0") or host.startswith("127.") or f".{host}".endswith(".localhost")
    return not any(map(fits, setting("skip"))) and (not is_loopback or any(map(fits, setting("loopback"))))


def is_proxy(host: "Any", port: "Any") -> bool:
    return bool(host == PROXY_HOST and port == setting("port"))


def name_host(sock: "Any", host: str, port: int) -> "Any":
    """Tells the proxy where a new connection is meant to go. No answer comes."""
    name = f"[{host.strip('[]')}]" if ":" in host else host.encode("idna").decode()
    sock.sendall(f"PACELINE {name}:{port}\n".encode())
    return sock


def heartbeat(timeout: "Any") -> "str | None":
    """How often the proxy must show life, so that a wait for a turn does not run out a read timeout."""
    # Not more often, since http.client takes only 100 of them.
    return f"{int(timeout * 700)}ms" if isinstance(timeout, (int, float)) else None


def wrap(owner: "Any", name: str, wrapper: "Callable[..., Any]") -> None:
    """`wrapper` gets the original first. A version of the client that has no such method is left alone."""
    import functools

    original = getattr(owner, name, None)
    if original:
        setattr(owner, name, functools.wraps(original)(lambda *args, **kw: wrapper(original, *args, **kw)))


def patch_ssl(ssl: "Any") -> None:
    """Adds the run's authority to whatever roots a client brings, as Stripe's SDK does."""

    def prepare(context: "Any", hostname: "Any") -> None:
        host = hostname.decode() if isinstance(hostname, bytes) else hostname or ""
        try:
            if not getattr(context, "_trusts_paceline", False):
                context.load_verify_locations(os.path.join(FOLDER, "authority.pem"))
                context._trusts_paceline = True
            # The report names those that the proxy never saw.
            if (
                host
                and host not in noted_hosts
                and len(noted_hosts) < MAX_NOTED_HOSTS
                and is_paced(host, 443)
            ):
                noted_hosts.add(host)
                with open(os.path.join(FOLDER, "tls-hosts.txt"), "a", encoding="utf-8") as file:
                    file.write(host.lower().rstrip(".") + "\n")
        except OSError:
            pass  # The run has ended, or this process is another user's.

    def secure(original: "Any", context: "Any", *args: "Any", **kw: "Any") -> "Any":
        # A server must not come to accept client certificates from the authority.
        if not kw.get("server_side") and not any(it is True for it in args[1:3]):
            prepare(context, kw.get("server_hostname"))
        return original(context, *args, **kw)

    wrap(ssl.SSLContext, "wrap_socket", secure)
    wrap(ssl.SSLContext, "wrap_bio", secure)


def is_diverted(connection: "Any") -> bool:
    """For a connection of http.client or urllib3."""
    has_proxy = connection._tunnel_host or getattr(connection, "proxy", None)
    return not has_proxy and is_paced(connection.host, connection.port)


def patch_http_client(client: "Any") -> None:
    def connect(original: "Any", connection: "Any") -> "Any":
        create = connection._create_connection
        if not is_diverted(connection):
            return original(connection)
        proxy = (PROXY_HOST, setting("port"))
        connection._create_connection = lambda address, *rest: name_host(create(proxy, *rest), *address)
        try:
            return original(connection)
        finally:
            connection._create_connection = create

    def end_headers(original: "Any", connection: "Any", *args: "Any", **kw: "Any") -> "Any":
        host, port = connection._tunnel_host, connection._tunnel_port
        is_proxied = is_proxy(connection.host, connection.port) and (not host or is_paced(host, port))
        interval = heartbeat(connection.timeout)
        if interval and (is_proxied or is_diverted(connection)):
            connection.putheader(HEARTBEAT, interval)
        return original(connection, *args, **kw)

    wrap(client.HTTPConnection, "connect", connect)
    wrap(client.HTTPConnection, "endheaders", end_headers)


def patch_urllib3(module: "Any") -> None:
    import copy

    def new_connection(original: "Any", connection: "Any") -> "Any":
        if not is_diverted(connection):
            return original(connection)
        stand_in = copy.copy(connection)
        stand_in.host, stand_in.port = PROXY_HOST, setting("port")
        return name_host(original(stand_in), connection.host, connection.port)

    wrap(module.HTTPConnection, "_new_conn", new_connection)


def patch_httpcore(httpcore: "Any") -> None:
    """httpx ignores the proxy variables as soon as it is given a transport."""

    def create_connection(original: "Any", pool: "Any", origin: "Any") -> "Any":
        if getattr(pool, "_proxy", True) or pool._uds or not is_paced(origin.host.decode(), origin.port):
            return original(pool, origin)
        pool._proxy = httpcore.Proxy(f"http://{PROXY_HOST}:{setting('port')}")
        try:
            return original(pool, origin)
        finally:
            pool._proxy = None

    def handle(original: "Any", pool: "Any", request: "Any") -> "Any":
        proxy = getattr(pool, "_proxy_url", None) or getattr(getattr(pool, "_proxy", None), "url", None)
        is_ours = is_proxy(proxy.host.decode(), proxy.port) if proxy else not getattr(pool, "_uds", None)
        interval = heartbeat(request.extensions.get("timeout", {}).get("read"))
        if interval and is_ours and is_paced(request.url.host.decode(), request.url.origin.port):
            request.headers = [*request.headers, (HEARTBEAT.encode(), interval.encode())]
        return original(pool, request)

    for pool, method in ("ConnectionPool", "handle_request"), ("AsyncConnectionPool", "handle_async_request"):
        wrap(getattr(httpcore, pool, None), "create_connection", create_connection)
        wrap(getattr(httpcore, pool, None), method, handle)


def patch_aiohttp(module: "Any") -> None:
    def connect(original: "Any", connector: "Any", request: "Any", *args: "Any", **kw: "Any") -> "Any":
        # Connectors of other packages, as for SOCKS, choose their own way.
        is_plain = type(connector) is module.TCPConnector
        if is_plain and not request.proxy and is_paced(request.url.raw_host, request.url.port):
            request.proxy = type(request.url)(f"http://{PROXY_HOST}:{setting('port')}")
        return original(connector, request, *args, **kw)

    wrap(module.BaseConnector, "connect", connect)


def patch_httplib2(httplib2: "Any") -> None:
    """Google's SDKs use it. It opens its own sockets, and takes a proxy only if PySocks is installed."""
    import http.client

    def connect(original: "Any", connection: "Any") -> "Any":
        proxy = connection.proxy_info
        if not is_diverted(connection) or (proxy and not is_proxy(proxy.proxy_host, proxy.proxy_port)):
            return original(connection)
        is_secure = isinstance(connection, http.client.HTTPSConnection)
        return (http.client.HTTPSConnection if is_secure else http.client.HTTPConnection).connect(connection)

    for name in "HTTPConnectionWithTimeout", "HTTPSConnectionWithTimeout":
        wrap(getattr(httplib2, name, None), "connect", connect)


PATCHES = {
    "ssl": patch_ssl,
    "http.client": patch_http_client,
    "urllib3.connection": patch_urllib3,
    "httpcore": patch_httpcore,
    "httpcore2": patch_httpcore,
    "aiohttp.connector": patch_aiohttp,
    "httplib2": patch_httplib2,
}


class Finder:
    """Has the usual finders find a client, and patches it once it has been loaded."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in PATCHES:
            return None
        finders: list[Any] = sys.meta_path
        others = (it for it in finders[finders.index(self) + 1 :] if hasattr(it, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)

        def load(original: "Any", module: "Any") -> None:
            original(module)
            if module.__name__ == name:
                PATCHES[name](module)

        if spec:
            wrap(spec.loader, "exec_module", load)
        return spec


def run_own_hook() -> None:
    """Imports the `sitecustomize` that this one hides, which then takes its place."""
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != FOLDER]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


sys.meta_path.insert(0, Finder())
for loaded in PATCHES.keys() & sys.modules.keys():
    PATCHES[loaded](sys.modules[loaded])
run_own_hook()
