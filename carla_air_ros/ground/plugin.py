"""The interface between the tick driver and everything that an entity publishes or subscribes to."""

from carla_air_ros.frames import Motion
from carla_air_ros.ground.client.snapshot import Tick


class ActorPlugin:
    """A handler of some of an entity's topics. A subclass overrides the methods that it needs.

    All methods run on the thread that ticks. Those of a tick are listed in the order of their calls, and each
    is called for all plugins before the next one is.
    """

    is_commanded = True  # false while a vehicle still lacks its command for the coming tick
    is_overridden = False  # true while a person drives the vehicle
    needs_drone_poses = False  # true while it reads `Tick.drone_poses`, which cost a call to AirSim

    def poll(self) -> None:
        """Look for new subscribers. This is also called often while no ticks are made."""

    def before_tick(self, last: Tick) -> None:
        """Apply the commands that must act on the coming tick."""

    def request_state(self, last: Tick) -> None:
        """Ask a model outside CARLA for the entity's state at the coming tick."""

    def apply_state(self, last: Tick) -> None:
        """Wait for that state, and move the entity to it."""

    def amend_tick(self, tick: Tick, last: Tick) -> None:
        """Add to a new tick what CARLA's snapshot lacks."""

    def publish_first(self, tick: Tick) -> None:
        """Publish what controllers wait for. Only the clock goes before this."""

    def on_tick(self, tick: Tick) -> None:
        """Publish the tick's data."""

    def is_pending(self, tick: Tick) -> bool:
        """Whether data of this tick, or an earlier one, is still to be published by another thread."""
        return False

    def give_up(self, tick: Tick) -> None:
        """Stop expecting the pending data, which has not come in time."""

    def on_teleport(self, motion: Motion) -> None:
        """React to a teleport of the entity."""

    def reset(self) -> None:
        """Forget all commands."""

    def flush(self) -> None:
        """Return when no other thread is in the middle of publishing."""

    def close(self) -> None:
        """Clean up, because the entity is being removed."""
