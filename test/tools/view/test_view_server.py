"""The view's process and its web server, without a bridge or a browser."""

import contextlib
import http.client
import os
import re
import signal
import socket
import subprocess
import sys
import urllib.parse

import numpy as np
import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from carla_air_ros.errors import ConfigError
from carla_air_ros.tools.view.server import DEFAULT_PORT, listen, url_of
from carla_air_ros.tools.view.viewer import serve_view
from support.domains import new_domain
from support.ros import Ros, kind, make
from support.view_client import messages_of, open_page


@pytest.fixture(scope="module")
def running():
    """The verb in a namespace, with its address and a ROS client."""
    domain_id = new_domain()
    with contextlib.ExitStack() as undo:
        process = subprocess.Popen(
            [sys.executable, "-m", "carla_air_ros", "view", "--namespace", "sim", "--port", "0"],
            env={**os.environ, "ROS_DOMAIN_ID": str(domain_id)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        undo.callback(process.kill)
        url = next(found[1] for line in process.stdout if (found := re.match(r"Open (\S+) in", line)))
        yield process, url, undo.enter_context(contextlib.closing(Ros(domain_id)))
        (goals,) = psutil.Process(process.pid).children()
        with open_page(url):
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
        assert not goals.is_running()
        assert not re.search("viser|Traceback", process.stdout.read())


def get(url, path="/", **headers):
    address = urllib.parse.urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(address.hostname, address.port, timeout=60)) as client:
        client.request("GET", path, headers=headers)
        return client.getresponse()


def receive_until(page, condition):
    while not any(map(condition, messages_of(page.recv(60)))):
        pass


def test_the_view_listens_on_loopback_and_waits_for_its_bridge(running):
    process, url, ros = running
    listening = [c.laddr for c in psutil.Process(process.pid).net_connections("tcp") if c.status == "LISTEN"]
    assert [f"http://{ip}:{port}" for ip, port in listening] == [url] and "//127.0.0.1:" in url
    with open_page(url) as page:
        receive_until(page, lambda message: "Waiting for a bridge in the namespace /sim" in str(message))
    ros.wait(lambda: ros.node.count_publishers("/sim/goals/status"))


def test_a_page_of_another_site_cannot_connect(running):
    _, url, _ = running
    with open_page(url, origin=url) as page:
        assert page.recv(60)
    for origin in ("http://other.example", "null", "http://127.0.0.1:1"):
        with pytest.raises(InvalidStatus, match="403"):
            open_page(url, origin=origin)
    assert get(url, Host="other.example", Origin="http://other.example").status == 403
    assert get(url, "/?websocket=ws://other.example").getheader("Location") == "/"
    tunnelled = get(url, Host="localhost:9000")
    assert tunnelled.status == 200 and "default-src 'self'" in tunnelled.getheader("Content-Security-Policy")


def test_a_frozen_page_skips_pictures_and_holds_up_no_other_page(running):
    process, url, ros = running
    publisher = ros.node.create_publisher(kind("sensor_msgs/msg/Image"), "/sim/carla/car/rgb/image", 1)
    image = make("sensor_msgs/msg/Image", {"width": 640, "height": 640, "step": 1920, "encoding": "rgb8"})
    random = np.random.default_rng(0)

    def is_picture(message):
        return "_data" in message.get("updates", ())

    def show_new_picture(page):
        """Return the size of the picture, which is noise."""
        while True:
            image.data = random.bytes(640 * 1920)
            publisher.publish(image)
            with contextlib.suppress(TimeoutError):
                for message in filter(is_picture, messages_of(page.recv(0.2))):
                    return len(message["updates"]["_data"])

    small_buffer = socket.socket()
    small_buffer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    small_buffer.connect(("127.0.0.1", urllib.parse.urlsplit(url).port))
    with open_page(url, sock=small_buffer, max_queue=1, ping_interval=None, close_timeout=0) as frozen:
        with open_page(url, max_queue=None) as page:
            sizes = [show_new_picture(page) for _ in range(60)]
        assert sum(sizes) > 15e6  # several times what the sockets can hold
        ros.node.destroy_publisher(publisher)
        waiting = []
        with contextlib.suppress(TimeoutError, ConnectionClosed):  # the view gives up a page after 20 s
            while True:
                waiting += filter(is_picture, messages_of(frozen.recv(1.0)))
    assert len(waiting) < 40 and process.poll() is None


def test_a_busy_default_port_is_passed_over_but_a_busy_chosen_port_is_an_error():
    with listen("127.0.0.1", None) as first, listen("127.0.0.1", None) as second:
        port = first.getsockname()[1]
        assert DEFAULT_PORT <= port < second.getsockname()[1]
        with pytest.raises(ConfigError, match=f"another program uses port {port} "), serve_view(port=port):
            pass


def test_an_address_that_cannot_be_one_is_named():
    with pytest.raises(ConfigError, match="cannot listen on port 0 of ':::'.*--host"):
        listen(":::", 0)


def test_the_address_names_the_port_that_was_taken():
    with listen("localhost", 0) as listener:
        assert url_of(listener) == f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.mark.parametrize("package", ["tf2_msgs", "simulation_interfaces"])
def test_a_missing_message_package_is_named_with_its_remedy(package):
    code = (
        f"import sys; sys.modules[{package!r}] = None; from carla_air_ros.__main__ import main; exit(main())"
    )
    done = subprocess.run([sys.executable, "-c", code, "view"], capture_output=True, text=True, timeout=120)
    assert done.returncode == 2
    assert re.fullmatch(
        rf"view: the type {package}/.* is not installed.*carla_air_ros interfaces`.\n", done.stderr
    )


@pytest.mark.long
def test_the_view_starts_a_sandbox_of_its_own():
    command = [sys.executable, "-m", "carla_air_ros", "view", "--sandbox", "--port", "0"]
    environment = {**os.environ, "ROS_DOMAIN_ID": str(new_domain())}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            with open_page(process.stdout.readline().split()[1], close_timeout=0) as page:
                receive_until(page, lambda message: message["type"] == "GuiImageMessage")
            children = psutil.Process(process.pid).children()
            assert any("real_time_factor:=1.0" in child.cmdline() for child in children)
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0 and not any(child.is_running() for child in children)
