"""The aerial node."""

import contextlib
import socket
import time
from concurrent.futures import Future
from typing import Any

from carla_air_ros import parameters
from carla_air_ros.aerial.context import AerialContext
from carla_air_ros.aerial.health import SessionDiagnostics
from carla_air_ros.aerial.hold import HoldState, step_refusal
from carla_air_ros.aerial.moves import MoveSender
from carla_air_ros.aerial.server_threads import ServerThreads
from carla_air_ros.aerial.session import Session
from carla_air_ros.link.ends import NO_AIRSIM, AerialEnd, GroundNode
from carla_air_ros.link.protocol import AerialUnavailable, FleetInfo, Request
from carla_air_ros.messages.tf import TfBroadcaster
from carla_air_ros.parameters import AerialParameters
from carla_air_ros.recovery_journal import RecoveryJournal
from carla_air_ros.rig import settings
from carla_air_ros.ros.diagnostics import Diagnostics, StatusReport
from carla_air_ros.ros.node import BridgeNode
from carla_air_ros.rpc import Connection, RemoteError

RETRY_S = 0.25
IDLE_PERIOD_S = 0.05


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
        self._ros.throttle.is_lossless = self._is_held
        self._tf = TfBroadcaster(self._ros.group())
        self._link = AerialEnd(self._ros, self._handle, ground.link if ground else None)
        self._diagnostics = Diagnostics(self._ros.group(), f"AirSim {self._address}", self._diagnose)

    def _handle(self, request: Request) -> Future:
        def run() -> Any:
            if (session := self._session) is None:
                raise AerialUnavailable(NO_AIRSIM)
            try:
                return request.apply(session)
            except (OSError, RemoteError) as error:
                self._lose(session, error)
                raise AerialUnavailable(NO_AIRSIM) from error
            except Exception as error:
                if request.is_from_tick_loop:
                    self._ros.executor.fail(error)
                raise

        return self._ros.work_queue.submit(run)

    def _is_held(self) -> bool:
        session = self._session
        return session is not None and session.hold_state.is_held

    def _connect(self) -> None:
        ros, p = self._ros, self._params
        with contextlib.ExitStack() as undo:
            rpc = undo.enter_context(contextlib.closing(Connection(p.host_ip, p.host_port, p.timeout)))
            airsim_settings = settings.parse(
                rpc.call("getSettingsString"), f"the settings of AirSim at {self._address}"
            )
            threads = ServerThreads(rpc, len(airsim_settings.drones))
            context = AerialContext(
                ros=ros,
                parameters=p,
                airsim_settings=airsim_settings,
                rpc=rpc,
                threads=threads,
                moves=MoveSender(rpc, threads, lambda text, key: ros.log.warn(text, key, period_s=60.0)),
                hold=HoldState(step_refusal(airsim_settings)),
                journal=self._journal,
                tf=self._tf,
                fail=lambda error: ros.work_queue.post(lambda: self._lose(session, error)),
            )
            session = self._session = Session(context, self._link)
            undo.pop_all()
        session.idle()
        self._session_diagnostics = SessionDiagnostics(session, p.imu_rate)
        self._link.announce(FleetInfo(connected=True, step_refusal=context.hold.refusal))
        ros.log.info(f"connected to AirSim at {self._address}")
        for note in airsim_settings.notes:
            ros.log.info(note)
        for warning in airsim_settings.warnings:
            ros.log.warn(warning, key=warning)

    def _lose(self, session: Session | None, error: Exception) -> None:
        """End a session because of an error on any of its threads, unless it has ended already."""
        if session is None or session is not self._session:
            return
        if not isinstance(error, OSError | RemoteError):
            raise error
        self._ros.log.warn(f"lost AirSim at {self._address}: {error}")
        self._end_session()

    def _end_session(self) -> None:
        session, self._session, self._session_diagnostics = self._session, None, None
        if session is not None:
            self._link.announce(FleetInfo())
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
                try:
                    if self._session is None:
                        self._connect()
                    work_queue.run_until(time.monotonic() + IDLE_PERIOD_S)
                    if self._session is not None:
                        self._session.idle()
                except (OSError, RemoteError, UnicodeError) as error:
                    if self._session is None:
                        self._ros.log.warn(
                            f"waiting for AirSim at {self._address} ({error})", "waiting", 10.0
                        )
                    self._lose(self._session, error)
                    work_queue.run_until(time.monotonic() + RETRY_S)
        finally:
            is_displaced = bool(link and link.is_displaced)  # AirSim's state is then the other bridge's
            with contextlib.suppress(OSError, RemoteError):
                if self._session is not None and not is_displaced:
                    self._session.restore()
            self._end_session()
            is_restored = not (journal.entries.get("paused") or journal.entries.get("had_control"))
            journal.close(is_settled=is_restored or is_displaced)
            work_queue.run_until(0.0)  # requests that are still waiting get their errors

    def _diagnose(self) -> list[StatusReport]:
        session, session_diagnostics = self._session, self._session_diagnostics
        if session is None or session_diagnostics is None:
            return [
                StatusReport("connection", {}, f"AirSim at {self._address} is not ready. Start it.", True)
            ]
        self._diagnostics.stamp_ns = last.stamp_ns if (last := session.publisher.last) else 0
        return session_diagnostics.diagnose()
