"""viser's web server, made quiet and offline, and closed to the pages of other sites.

viser has no option for any of this, so every use of its private parts is in this module.
"""

import contextlib
import errno
import http
import ipaddress
import logging
import socket
import threading
import urllib.parse
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import rich
import viser
import websockets.asyncio.server as websocket_server
from viser import _messages

from carla_air_ros.errors import ConfigError

DEFAULT_HOST, DEFAULT_PORT, PORTS_TRIED = "127.0.0.1", 8080, 100
# The browser itself then refuses any request to another host, and any frame around the page.
_CONTENT_POLICY = "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'none'"
_LOGGER = logging.Logger(__name__, logging.CRITICAL)  # a page that goes away is no error
_starting_or_stopping = threading.Lock()


def listen(host: str, port: int | None) -> socket.socket:
    """A listening socket. Without a port, it has the first free one from the default on."""
    ports = range(DEFAULT_PORT, DEFAULT_PORT + PORTS_TRIED) if port is None else [port]
    for candidate in ports:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            return socket.create_server((host, candidate), family=family)
        except (OSError, TypeError) as error:  # the latter for a name that cannot be encoded
            if getattr(error, "errno", None) != errno.EADDRINUSE:
                raise ConfigError(
                    f"cannot listen on port {candidate} of '{host}': {error}. Check --host and --port."
                ) from None
    busy = f"every port from {ports[0]} to {ports[-1]}" if port is None else f"port {port}"
    raise ConfigError(f"another program uses {busy} of {host}. End that program, or choose another --port.")


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = "::1" if ":" in host else DEFAULT_HOST
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def is_foreign(host_header: str, origin_header: str | None, is_loopback: bool) -> bool:
    """Whether a page of another site has made a request. A program that is no browser sends no origin."""
    if origin_header is not None and origin_header.partition("://")[2].lower() != host_header.lower():
        return True
    if not is_loopback:
        return False
    # Any site can point its own name at 127.0.0.1, and would then pass the first test.
    try:
        name = urllib.parse.urlsplit(f"//{host_header}").hostname or ""
        return name != "localhost" and not ipaddress.ip_address(name).is_loopback
    except ValueError:
        return True


def _guarded(serve_file: Callable[[Any, Any], Any], is_loopback: bool) -> Callable[[Any, Any], Any]:
    def process_request(connection: Any, request: Any) -> Any:
        if is_foreign(request.headers.get("Host", ""), request.headers.get("Origin"), is_loopback):
            text = "The view refuses requests from other sites. Open the address that it has printed.\n"
            return connection.respond(http.HTTPStatus.FORBIDDEN, text)
        if "?" in request.path:  # viser's page would run the scripts of a server or file that a query names
            response = connection.respond(http.HTTPStatus.FOUND, "")
            response.headers["Location"] = "/"
        elif (response := serve_file(connection, request)) is not None:
            response.headers["Content-Security-Policy"] = _CONTENT_POLICY
        return response

    return process_request


@contextlib.contextmanager
def _without_banner() -> Iterator[None]:
    with _starting_or_stopping:
        console = rich.get_console()
        was_quiet, console.quiet = console.quiet, True
        try:
            yield
        finally:
            console.quiet = was_quiet


@contextlib.contextmanager
def web_server(listener: socket.socket) -> Iterator[viser.ViserServer]:
    """Serve viser's page on a socket."""
    serve = websocket_server.serve
    is_loopback = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    connections: weakref.WeakSet[Any] = weakref.WeakSet()

    def create_connection(*arguments: Any, **options: Any) -> Any:
        connections.add(connection := websocket_server.ServerConnection(*arguments, **options))
        return connection

    def serve_on_listener(handler: Any, *_address: object, process_request: Any, **options: Any) -> Any:
        options |= {"sock": listener, "logger": _LOGGER, "create_connection": create_connection}
        return serve(handler, process_request=_guarded(process_request, is_loopback), **options)

    def drop_connections() -> None:
        for connection in connections:
            if hasattr(connection, "transport"):
                connection.transport.abort()

    with _without_banner():
        websocket_server.serve = serve_on_listener  # type: ignore[assignment,misc]
        try:
            server = viser.ViserServer(verbose=False)
        finally:
            websocket_server.serve = serve  # type: ignore[misc]
    try:
        server._websock_server.unregister_handler(_messages.ShareUrlRequest)  # a tunnel to the internet
        yield server
    finally:
        # An orderly close would wait for a frozen browser.
        server.get_event_loop().call_soon_threadsafe(drop_connections)
        with _without_banner():
            server.stop()


def run_script(server: viser.ViserServer, javascript: str) -> None:
    """Run a script in each page, whenever the page connects."""
    server._websock_server.queue_message(_messages.RunJavascriptMessage(javascript))


def report_function(server: viser.ViserServer, on_text: Callable[[str], object]) -> str:
    """A JavaScript function that passes a text from a page to `on_text`, which runs on viser's thread."""
    field = server.gui.add_text("", "", visible=False)

    @field.on_update
    async def _(_: object) -> None:
        on_text(field.value.partition(" ")[2])

    # viser ignores a value that has not changed.
    message = f"{{type: 'GuiUpdateMessage', uuid: '{field._impl.uuid}', updates: {{value}}}}"
    return f"(text, value = Math.random() + ' ' + text) => window.__viserMutable.sendMessage({message})"
