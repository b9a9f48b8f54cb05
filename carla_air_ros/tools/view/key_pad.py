"""The keys for steering by hand, on the keyboard and as buttons in the page."""

import json
import time

import viser

from carla_air_ros.tools.view.inbox import Inbox
from carla_air_ros.tools.view.server import report_function, run_script

# A page repeats the keys that are held, so a page that dies or freezes releases them by its silence.
REPEAT_MS, SILENCE_S = 100, 0.8
# In the keyboard's order.
_LABELS = {"Q": "Down", "W": "Forward", "E": "Up", "A": "Left", "S": "Backward", "D": "Right"}
_ARROWS = {"ArrowUp": "W", "ArrowLeft": "A", "ArrowDown": "S", "ArrowRight": "D"}
_STYLE = """<style>
#keys {display: grid; grid-template-columns: repeat(3, 1fr); gap: 4px; padding: 0 .65em .5em}
#keys button {font-size: .75em; padding: .5em 0; color: #228be6; background: none; border: 1px solid;
  border-radius: 3px; cursor: pointer; user-select: none; touch-action: none}
#keys button:disabled {visibility: hidden}
#keys button.held {color: #fff; background: #228be6}
</style>"""
# viser's own buttons will not do: it reports no key releases, and drops events that come close together.
# While the pad is hidden, the keys move viser's camera.
_SCRIPT = """
window.keyPad?.abort();
const {signal} = (window.keyPad = new AbortController());
const on = (type, listener) => addEventListener(type, listener, {capture: true, signal});
const held = new Map();  // the name of the button of each key or pointer that is down
const send = () => {
  for (const [source, name] of held) if (!document.querySelector(`#keys [name=${name}]`)) held.delete(source);
  const names = [...held.values()];
  for (const button of document.querySelectorAll("#keys button"))
    button.classList.toggle("held", names.includes(button.name));
  report(names.join(" "));
};
const hold = (source, button) => held.has(source) || (held.set(source, button.name), send());
const release = (source) => held.delete(source) && send();
on("keydown", (event) => {
  const letter = arrows[event.code] ?? event.code.replace("Key", "");
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const button = document.querySelector(`#keys button[value="${letter}"]`);
  if (!button) return;
  event.preventDefault();
  event.stopPropagation();
  if (!event.repeat) hold(event.code, button);
});
on("pointerdown", ({target, button, pointerId}) => {
  if (button === 0 && target.matches?.("#keys button")) hold(pointerId, target);
});
on("keyup", (event) => release(event.code));
for (const type of ["pointerup", "pointercancel"]) on(type, (event) => release(event.pointerId));
on("blur", (event) => event.target === window && [...held.keys()].forEach(release));
const timer = setInterval(() => held.size && send(), repeatMs);
signal.onabort = () => clearInterval(timer);
"""


class KeyPad:
    """The buttons W, A, S, D, E and Q, which are held with the mouse, a finger or their keys.

    The buttons get new names whenever the pad changes, so a held key cannot steer the next vehicle.
    """

    def __init__(self, server: viser.ViserServer, inbox: Inbox) -> None:
        self._html = server.gui.add_html("")
        self._usable = self._vehicle_name = self._reported = ""
        self._times_shown = 0
        self._reported_at = 0.0
        report = report_function(server, lambda names: inbox.put(lambda: self._note(names)))
        constants = f"const report = {report}, arrows = {json.dumps(_ARROWS)}, repeatMs = {REPEAT_MS};"
        run_script(server, constants + _SCRIPT)

    def _note(self, names: str) -> None:
        self._reported, self._reported_at = names, time.monotonic()

    def _name(self, letter: str) -> str:
        return f"{letter}{self._times_shown}"

    def _button(self, letter: str) -> str:
        state = "" if letter in self._usable else " disabled"
        label = f"{_LABELS[letter]} ({letter})"
        return f'<button name="{self._name(letter)}" value="{letter}"{state}>{label}</button>'

    def show(self, letters: str, vehicle_name: str = "") -> None:
        """Offer these keys for this vehicle. Without any keys, the pad is hidden."""
        if (letters, vehicle_name) != (self._usable, self._vehicle_name):
            self._usable, self._vehicle_name = letters, vehicle_name
            self._times_shown += 1
            buttons = "".join(map(self._button, _LABELS))
            self._html.content = f'{_STYLE}<div id="keys">{buttons}</div>' if letters else ""

    @property
    def held(self) -> set[str]:
        names = self._reported.split() if time.monotonic() < self._reported_at + SILENCE_S else []
        return {letter for letter in self._usable if self._name(letter) in names}
