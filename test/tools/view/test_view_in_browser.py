"""The view in a real Chromium, against a sandbox and a bridge with renamed frames."""

import contextlib
import json
import re
import signal

import numpy as np
import pytest
from rclpy.qos import DurabilityPolicy, QoSProfile

from carla_air_ros.tools.view import stage
from support.browser import CHROMIUM
from support.ros import PAUSED, kind, make, xyz
from support.system import DRONE, matrix
from support.view_client import choose_in_other_page
from support.view_session import CAMERA, CAR, CAR_NAME, LIDAR, START, ViewSession

pytestmark = [pytest.mark.skipif(not CHROMIUM, reason="found no chromium on PATH"), pytest.mark.timeout(600)]

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
BRIGHTNESS = """(async () => {
    const image = document.querySelector("img[src^=blob]");
    if (!image?.naturalWidth) return null;
    const pen = new OffscreenCanvas(16, 16).getContext("2d");
    pen.drawImage(image, 0, 0, 16, 16);
    return pen.getImageData(0, 0, 16, 16).data.reduce((sum, v, i) => i % 4 < 3 ? sum + v : sum, 0) / 768;
})()"""


@pytest.fixture(scope="module")
def running():
    with contextlib.ExitStack() as undo:
        yield ViewSession(undo)


@pytest.fixture
def session(running):
    running.system.play()
    running.taken_over.clear()
    running.page.choose("Follow", CAR_NAME)
    yield running
    running.ros.forget()
    assert not running.page.errors


def test_the_page_draws_the_scene_and_asks_no_other_host(session):
    session.page.wait(session.shows_car_in_town)
    session.page.wait(lambda: re.fullmatch(r"Time \S+ s · \S+ × real time", session.page.text("#clock")))
    assert {url for url in session.page.requests if not url.startswith(("data:", "blob:"))} == {
        f"{session.view.url}/"
    }
    assert not session.view_has(f"{CAR}/cmd_vel_stamped", subscription=False)


def test_the_camera_picture_changes_with_the_chosen_weather(session):
    page = session.page
    by_day = page.wait(lambda: page.evaluate(BRIGHTNESS))
    page.choose("Weather", "ClearNight")
    page.wait(lambda: 0 < (page.evaluate(BRIGHTNESS) or 0) < 0.6 * by_day)
    assert session.system.world.get_weather().sun_altitude_angle < 0
    page.choose("Weather", "ClearNoon")


def test_pause_step_reset_and_play(session):
    page, system = session.page, session.system
    system.place(CAR_NAME, (START[0] + 9, START[1], 0.2))
    page.press("Pause")
    page.wait_for_text("paused")
    assert session.ros.do("/get_simulation_state").state.state == PAUSED
    paused_s = system.step() / 1e9
    page.press("Step")
    page.wait(lambda: session.clock_s() == pytest.approx(paused_s + 0.05, abs=0.011))
    session.ros.wait(lambda: system.now_ns() / 1e9 == pytest.approx(paused_s + 0.05))

    page.wait(lambda: len(session.pixels_of("cloud")) > 20)
    before = np.median(session.pixels_of("cloud"), axis=0)
    page.press("Reset")
    page.wait(lambda: abs(system.state(CAR_NAME).pose.position.x - START[0]) < 0.5)
    # No tick comes, so the last cloud stays in its place, which is now ahead of the car.
    page.wait(lambda: np.median(session.pixels_of("cloud"), axis=0)[1] < before[1] - 0.04)
    page.press("Play")
    page.wait(lambda: session.clock_s() > paused_s + 0.5)


def test_the_drone_lands_takes_off_and_flies_to_the_clicked_point(session):
    page, start = session.page, np.array([23.5, 17.25, 1.0])  # above a meadow
    session.system.place("SimpleFlight", start, yaw_deg=140)
    page.choose("Vehicle", "SimpleFlight")
    page.choose("Follow", "SimpleFlight")
    page.press("Land")
    page.wait_for_text("SimpleFlight is landing.")
    page.wait_for_text("SimpleFlight has landed.")
    page.press("Take off")
    page.wait_for_text("SimpleFlight has taken off.")
    page.press("Pause")  # so that the page and this test have the same pose, however slow the browser is
    page.wait_for_text("paused")
    drone_in_map = matrix(session.system.state("SimpleFlight").pose)
    page.press("Set a goal")
    page.wait_for_text("Click in the town")
    page.screenshot()  # which waits for a drawn frame
    left, top, width, height = session.canvas()
    right_px, down_px = 230, 250
    page.click_at(left + width / 2 + right_px, top + height / 2 + down_px)
    page.wait_for_text("Press Play")
    page.press("Play")

    # The pinhole camera of the chase view, worked out here.
    eye, target = (stage.DRONE_CHASE_SCALE * np.array(p) for p in (stage.CHASE_EYE_M, stage.CHASE_TARGET_M))
    ahead = (target - eye) / np.linalg.norm(target - eye)
    right = np.cross(ahead, (0, 0, 1)) / np.hypot(*ahead[:2])
    focal_px = height / 2 / np.tan(stage.FIELD_OF_VIEW_RAD / 2)
    ray = drone_in_map[:3, :3] @ (focal_px * ahead + right_px * right + down_px * np.cross(ahead, right))
    eye_in_map = (drone_in_map @ (*eye, 1))[:3]
    clicked = eye_in_map - ray * eye_in_map[2] / ray[2]
    assert np.linalg.norm(clicked[:2] - start[:2]) > 2.5

    page.wait_for_text("SimpleFlight has arrived.")
    position = xyz(session.ros.one(f"{DRONE}/odometry").pose.pose.position)
    assert position[:2] == pytest.approx(clicked[:2], abs=0.9) and position[2] > 2
    assert session.taken_over == ["SimpleFlight"] * 3


@pytest.mark.long
def test_a_click_on_the_road_gives_the_car_a_route_that_is_drawn(session):
    page = session.page
    session.system.place(CAR_NAME, (START[0], START[1], 0.2))
    page.choose("Vehicle", CAR_NAME)
    page.wait(session.shows_car_in_town)
    assert len(session.pixels_of("path")) < 20
    page.press("Set a goal")
    page.wait_for_text("Click in the town")
    page.screenshot()
    left, top, width, height = session.canvas()
    page.click_at(left + 0.47 * width, top + 0.38 * height)
    routes = session.ros.listen(f"{CAR}/waypoints")
    session.ros.wait(lambda: routes[-1].poses)
    session.system.pause()
    page.wait(lambda: len(session.pixels_of("path")) > 20)
    session.system.play()
    page.wait_for_text(f"{CAR_NAME} has arrived.")
    x_m, y_m, _ = xyz(session.system.state(CAR_NAME).pose.position)
    assert x_m > START[0] + 10 and y_m == pytest.approx(START[1], abs=1.0)
    assert session.taken_over == [CAR_NAME]


def test_driving_by_hand_ends_the_autopilot_and_stops_when_the_browser_freezes(session):
    page, ros = session.page, session.ros
    odometry = ros.listen(f"{CAR}/odometry", 1)

    def speed_m_s():
        return odometry[-1].twist.twist.linear.x

    def is_steered():
        return session.view_has(f"{CAR}/cmd_vel_stamped", subscription=False)

    page.choose("Vehicle", CAR_NAME)
    page.press("On")
    ros.wait(lambda: json.loads(ros.call("/carla/describe").message)["objects"][CAR_NAME]["autopilot"])
    session.switch_on_keys(CAR_NAME)
    page.key("S", is_down=True)
    page.wait(lambda: speed_m_s() < -0.5 and is_steered())
    assert set(session.taken_over) == {CAR_NAME}
    page.send_signal(signal.SIGSTOP)
    try:
        ros.wait(lambda: not is_steered() and abs(speed_m_s()) < 0.05)
        session.system.run(1.0)
        assert not is_steered()
    finally:
        page.send_signal(signal.SIGCONT)
    page.key("S", is_down=False)
    page.press("By hand")
    page.wait(lambda: "Backward (S)" not in page.text() and not is_steered())


def test_a_key_and_a_button_fly_the_drone_together_until_the_page_closes(session):
    page, ros = session.page, session.ros
    session.system.place("SimpleFlight", (23.5, 17.25, 3.0))
    odometry = ros.listen(f"{DRONE}/odometry", 1)

    def moves(climbs, turns_left):
        twist = odometry[-1].twist.twist
        rates = zip((twist.linear.z, twist.angular.z), (climbs, turns_left), strict=True)
        return all(rate > 0.4 if is_wanted else abs(rate) < 0.1 for rate, is_wanted in rates)

    session.switch_on_keys("SimpleFlight")
    box = page.evaluate("document.querySelector('#keys [value=E]').getBoundingClientRect().toJSON()")
    page.mouse("mousePressed", box["x"] + 9, box["y"] + 9, button="left", clickCount=1)
    page.key("A", is_down=True)
    page.wait(lambda: moves(climbs=True, turns_left=True))
    page.mouse("mouseReleased", box["x"] + 9, box["y"] + 9, button="left", clickCount=1)
    page.wait(lambda: moves(climbs=False, turns_left=True))
    page.close_page()
    ros.wait(lambda: moves(False, False) and not session.view_has(f"{DRONE}/cmd_vel_stamped", False))
    page.open()
    page.wait_for_text("By hand")
    assert "Up (E)" not in page.text()


def test_a_held_key_does_not_pass_to_another_vehicle_even_if_the_page_stalls(session):
    page, ros = session.page, session.ros
    session.switch_on_keys("SimpleFlight")
    page.key("A", is_down=True)
    page.wait(lambda: session.taken_over and session.view_has(f"{DRONE}/cmd_vel_stamped", False))
    page.send_signal(signal.SIGSTOP)
    try:
        ros.wait(lambda: not session.view_has(f"{DRONE}/cmd_vel_stamped", False))
        choose_in_other_page(session.view.url, "Vehicle", CAR_NAME)
    finally:
        page.send_signal(signal.SIGCONT)
    page.wait(lambda: "Forward (W)" in page.text() and "Up (E)" not in page.text())
    page.key("S", is_down=True)
    commands = ros.listen(f"{CAR}/cmd_vel_stamped")
    ros.wait(lambda: commands[-1].twist.linear.x < 0)
    page.key("A", is_down=True, is_repeat=True)
    page.key("S", is_down=False)
    page.key("W", is_down=True)
    ros.wait(lambda: commands[-1].twist.linear.x > 0)
    for letter in "AW":
        page.key(letter, is_down=False)
    page.press("By hand")
    assert not any(command.twist.angular.z for command in commands)


def test_a_sensor_is_read_only_while_it_is_chosen_in_an_open_page(session):
    page, ros = session.page, session.ros
    (reader,) = ros.wait(lambda: session.view_has(CAMERA))
    assert reader.qos_profile.reliability.name == "BEST_EFFORT"
    assert not session.view_has(f"{DRONE}/front_center/Scene")
    page.choose("Cloud 1", "(none)")
    page.wait(lambda: not session.view_has(LIDAR) and not len(session.pixels_of("cloud")))
    page.choose("Cloud 1", f"{CAR_NAME}/lidar")
    ros.wait(lambda: session.view_has(LIDAR))
    page.close_page()
    ros.wait(lambda: not any(map(session.view_has, (CAMERA, LIDAR, "/tf", "/carla/scene/actors"))))
    page.open()
    page.wait(lambda: session.view_has(CAMERA) and page.evaluate(BRIGHTNESS))


def test_texts_from_the_graph_stay_text_and_vehicles_come_and_go(session):
    page, node = session.page, session.ros.node
    markup = '<img src=x onerror="window.ran=1"> {window.ran=1} **bold** &amp;'
    status = make("diagnostic_msgs/msg/DiagnosticStatus", {"level": b"\x01", "name": "<i>a</i>"})
    status.message = markup
    messages = {
        "/diagnostics": make("diagnostic_msgs/msg/DiagnosticArray", {"status": [status]}),
        "/goals/status": make("std_msgs/msg/String", {"data": f"goal {markup}"}),
        f"{CAR}/trailer/robot_description": make("std_msgs/msg/String", {"data": markup}),
    }
    publishers = {node.create_publisher(type(m), topic, LATCHED): m for topic, m in messages.items()}
    expected = (f"<i>a</i>: {markup}", f"goal {markup}", "trailer/robot_description: it is not XML")

    def shows_all():
        for publisher, message in publishers.items():
            publisher.publish(message)
        return all(text in page.text("#messages") for text in expected)

    page.wait(shows_all)
    assert not page.evaluate("window.ran || !!document.querySelector('#messages :is(img, i, strong)')")
    page.choose("Vehicle", f"{CAR_NAME}/trailer")
    for publisher in publishers:
        node.destroy_publisher(publisher)
    page.wait(lambda: page.value("Vehicle") == CAR_NAME)
    page.wait(lambda: len(session.pixels_of("car")) > 100)  # although its name was a part of the other's


def test_a_path_of_any_node_is_drawn_in_its_frame_while_it_is_published(session):
    page, node, system = session.page, session.ros.node, session.system
    system.place(CAR_NAME, (START[0], START[1], 0.2))
    page.wait(lambda: session.shows_car_in_town() and len(session.pixels_of("path")) < 20)
    poses = [make("geometry_msgs/msg/PoseStamped", {"pose.position": (x, -3, 0.5)}) for x in (-6, 6)]
    path = make("nav_msgs/msg/Path", {"header.frame_id": "base_link", "poses": poses})
    publisher = node.create_publisher(kind("nav_msgs/msg/Path"), "/planner/plan", 1)
    page.wait(lambda: publisher.publish(path) or len(session.pixels_of("path")) > 20)
    assert np.median(session.pixels_of("path")[:, 0]) > 0.55  # to the right of the car
    node.destroy_publisher(publisher)
    page.wait(lambda: len(session.pixels_of("path")) < 20)


def test_a_background_car_is_a_box_while_it_exists(session):
    def pixels_to_the_left():
        return np.count_nonzero(session.pixels_of("car")[:, 0] < 0.42)

    session.system.place(CAR_NAME, (START[0], START[1], 0.2))
    session.page.wait(lambda: session.shows_car_in_town() and not pixels_to_the_left())
    beside = (START[0], START[1] + 5, 0.3)
    other = session.system.spawn("vehicle.audi.tt", beside, role_name="background", color="255,0,255")
    session.page.wait(lambda: pixels_to_the_left() > 100)
    other.destroy()
    session.page.wait(lambda: not pixels_to_the_left())


def test_the_view_outlives_a_restart_of_the_simulator(session):
    page = session.page
    page.choose("Weather", "WetNoon")
    session.stop_simulator()
    page.wait(lambda: (page.value("Vehicle"), page.value("Weather")) == ("(none)", "(unchanged)"))
    page.press("Reset")
    page.wait_for_text("There is no bridge")
    session.start_simulator()
    session.system.pause()
    now_s = session.system.step() / 1e9
    page.wait(lambda: session.clock_s() == pytest.approx(now_s, abs=0.011))
    page.press("Play")
    page.wait(lambda: session.shows_car_in_town() and page.evaluate(BRIGHTNESS))
