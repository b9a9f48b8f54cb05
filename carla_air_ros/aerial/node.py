"""The aerial node."""

import contextlib
import socket
import time
from concurrent.futures import Future
from typing import Any

from carla_air_ros import parameters
from carla_air_ros.aerial.connection import AirSimConnection
from carla_air_ros.aerial.context import TOPIC_PREFIX, AerialContext
from carla_air_ros.aerial.health import SessionDiagnostics
from carla_air_ros.aerial.hold import HoldState
from carla_air_ros.aerial.moves import MoveSender
from carla_air_ros.aerial.reply_checker import ReplyChecker
from carla_air_ros.aerial.server_threads import ServerThreads
from carla_air_ros.aerial.session import NewEpisode, Session
from carla_air_ros.aerial.wind_schedule import WindSchedule
from carla_air_ros.link.ends import NO_AIRSIM, AerialEnd, GroundNode
from carla_air_ros.link.protocol import AerialUnavailable, FleetInfo, Request, TickMode
from carla_air_ros.messages.tf import TfBroadcaster
from carla_air_ros.parameters import AerialParameters
from carla_air_ros.recovery_journal import RecoveryJournal
from carla_air_ros.rig import settings
from carla_air_ros.ros.diagnostics import Diagnostics, Level, StatusReport, TimeMode
from carla_air_ros.ros.node import BridgeNode
from carla_air_ros.ros.publisher import latched_qos
from carla_air_ros.rpc import RemoteError

RETRY_S = 0.25
IDLE_PERIOD_S = 0.05
# Ctrl+C reaches the simulator and the bridge together, and the simulator may be the first to go.
LOSS_WARNING_DELAY_S = 1.0
_START_REMEDY = "Start the simulator, or correct host_ip and host_port."


def _resolved(address: str) -> str:
    host, port = address.rsplit(":", 1)
    with contextlib.suppress(OSError, UnicodeError):
        return f"{socket.gethostbyname(host)}:{port}"
    return address


class AirSimNode(BridgeNode[AerialParameters]):
    """The node that bridges AirSim. It reconnects by itself. Its options are those of `rclpy.node.Node`.

    `ground` is a `CarlaNode` of the same process. Without it, the ground node of the same namespace is
    reached over ROS. A bad parameter raises `ConfigError` at once; bad settings raise it from `spin`.
    """

    def __init__(
        self, node_name: str = "airsim_node", *, ground: GroundNode | None = None, **options: Any
    ) -> None:
        self._ground = ground
        super().__init__(node_name, AerialParameters, options)

    def _set_up(self) -> None:
        p, ground = self._params, self._ground
        if ground is None:
            parameters.warn_of_unused(self, other_prefixes=["spawn_point_"])
        self._address = f"{p.host_ip}:{p.host_port}"
        self._session: Session | None = None
        self._session_diagnostics: SessionDiagnostics | None = None
        self._unreported_loss, self._report_loss_at = "", 0.0
        self._last_error = "no attempt to connect has ended yet"
        self._ros.throttle.is_lossless = self._is_held
        self._ros.faults.outlast_publishers = True  # the faults and the winds go on after a reconnection
        self._winds = WindSchedule()
        self._episode: int | None = None  # of the last connection that had a tick
        self._tf = TfBroadcaster(self._ros.group())
        group = self._ros.group(TOPIC_PREFIX)
        self._settings = group.create_publisher("settings", "std_msgs/msg/String", latched_qos(1))
        self._link = AerialEnd(self._ros, self._handle, ground.link if ground else None)
        self._diagnostics = Diagnostics(
            self._ros.group(), f"AirSim {self._address}", self._diagnose, self._time_mode
        )

    def _handle(self, request: Request) -> Future:
        def run() -> Any:
            if (session := self._session) is None:
                raise AerialUnavailable(NO_AIRSIM)
            try:
                return request.apply(session)
            except OSError as error:
                self._lose(session, error)
                raise AerialUnavailable(self._end_reason(error)) from error
            except RemoteError:
                raise
            except Exception as error:
                if request.is_from_tick_loop:
                    self._ros.executor.fail(error)
                raise

        return self._ros.work_queue.submit(run)

    def _is_held(self) -> bool:
        session = self._session
        return session is not None and session.hold_state.is_held

    def _time_mode(self) -> TimeMode:
        if (session := self._session) is None or session.tick_mode is None:
            return TimeMode()
        mode = session.tick_mode
        return TimeMode(mode is not TickMode.FOLLOWED, mode is TickMode.STEPPED, session.hold_state.refusal)

    def _connect(self) -> None:
        ros, p = self._ros, self._params
        with contextlib.ExitStack() as undo:
            checker = ReplyChecker(ros.log.warn, p.timeout)
            rpc = undo.enter_context(contextlib.closing(AirSimConnection(p.host_ip, p.host_port, checker)))
            settings_text = rpc.call("getSettingsString")
            airsim_settings = settings.parse(settings_text, f"the settings of AirSim at {self._address}")
            checker.clock.speed = airsim_settings.clock_speed
            for _ in range(2):  # nothing can check the first reading but the second
                rpc.read_clock_ns()
            threads = ServerThreads(rpc, len(airsim_settings.drones))
            context = AerialContext(
                ros=ros,
                parameters=p,
                airsim_settings=airsim_settings,
                rpc=rpc,
                threads=threads,
                moves=MoveSender(rpc, threads, lambda text, key: ros.log.warn(text, key, period_s=60.0)),
                hold=HoldState(airsim_settings.step_refusal),
                journal=self._journal,
                tf=self._tf,
                winds=self._winds,
                fail=lambda error: ros.work_queue.post(lambda: self._lose(session, error)),
            )
            session = self._session = Session(context, self._link, self._episode)
            undo.pop_all()
        self._settings.publish({"data": settings_text})
        session.wind.update()
        session.idle()
        self._session_diagnostics = SessionDiagnostics(
            session, self._link, p.imu_rate, airsim_settings.clock_speed
        )
        self._link.announce(FleetInfo(connected=True, step_refusal=context.hold.refusal))
        self._report_loss()
        ros.log.info(f"connected to AirSim at {self._address}")
        for note in airsim_settings.notes:
            ros.log.info(note)
        for warning in airsim_settings.warnings:
            ros.log.warn(warning, key=warning)

    def _lose(self, session: Session | None, error: Exception) -> None:
        """End a session because of an error on any of its threads, unless it has ended already."""
        if session is None or session is not self._session:
            return
        if not isinstance(error, OSError):
            raise error
        self._last_error = str(error)
        self._end_session(self._end_reason(error))
        if isinstance(error, NewEpisode):
            self._ros.log.info(f"{error}, so the drones' origins are measured again")
        else:
            self._unreported_loss = f"lost AirSim at {self._address}: {error}. The bridge connects again."
            delay_s = 0.0 if isinstance(error, TimeoutError) else LOSS_WARNING_DELAY_S
            self._report_loss_at = time.monotonic() + delay_s

    def _end_reason(self, error: OSError) -> str:
        return str(error) if isinstance(error, NewEpisode) else f"the aerial node has lost AirSim: {error}"

    def _report_loss(self) -> None:
        """Warn that AirSim was lost, unless the bridge turns out to be ending."""
        text, self._unreported_loss = self._unreported_loss, ""
        if text and not (self._ros.work_queue.closed or self._link.is_ground_ending):
            self._ros.log.warn(text)

    def _end_session(self, reason: str) -> None:
        session, self._session, self._session_diagnostics = self._session, None, None
        if session is not None:
            self._episode = session.episode
            self._link.announce(FleetInfo(end_reason=reason))
            session.close()

    def _run(self) -> None:
        work_queue = self._ros.work_queue
        journal = self._journal = RecoveryJournal("airsim", self._address, self._ros.log.warn)
        for entries in journal.abandoned(
            lambda entries: _resolved(entries["address"]) == _resolved(self._address)
        ):
            journal.note(**entries)
        link = self._ground.link if self._ground else None
        # A dead run's pause may be its successor's by now.
        while journal.entries.get("paused") and link and link.is_displaced is None and not work_queue.closed:
            work_queue.run_until(time.monotonic() + IDLE_PERIOD_S)
        try:
            while not work_queue.closed and not (link and link.is_displaced):
                self._serve()
        finally:
            is_displaced = bool(link and link.is_displaced)  # AirSim's state is then the other bridge's
            with contextlib.suppress(OSError):
                if self._session is not None and not is_displaced:
                    self._session.restore()
            self._end_session("the aerial node is ending")
            is_restored = not any(map(journal.entries.get, ("paused", "had_control", "wind")))
            journal.close(is_settled=is_restored or is_displaced)
            work_queue.run_until(0.0)  # requests that are still waiting get their errors

    def _serve(self) -> None:
        """Connect if need be, and do the work of one short period."""
        work_queue = self._ros.work_queue
        if self._unreported_loss and time.monotonic() >= self._report_loss_at:
            self._report_loss()
        try:
            if self._session is None:
                self._connect()
            work_queue.run_until(time.monotonic() + IDLE_PERIOD_S)
            if self._session is not None:
                self._session.idle()
        except (OSError, RemoteError, UnicodeError) as error:
            if self._session is None:
                self._last_error = str(error)
                if not (self._unreported_loss or self._link.is_ground_ending):
                    self._ros.log.waiting(f"waiting for AirSim at {self._address} ({error})", _START_REMEDY)
                work_queue.run_until(time.monotonic() + RETRY_S)
            elif not isinstance(error, RemoteError):  # that was one command's call, and has had its warning
                self._lose(self._session, error)

    def _diagnose(self) -> list[StatusReport]:
        session, session_diagnostics = self._session, self._session_diagnostics
        if session is None or session_diagnostics is None:
            text = f"AirSim at {self._address} does not answer ({self._last_error}). {_START_REMEDY}"
            return [StatusReport("connection", {}, text, is_logged=True, level=Level.ERROR)]
        self._diagnostics.stamp_ns = last.stamp_ns if (last := session.publisher.last) else 0
        return session_diagnostics.diagnose()
