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
const held = new Map();  // the letter of each key or pointer that is down
const send = () => {
  const letters = [...held.values()].join("");
  for (const button of document.querySelectorAll("#keys button"))
    button.classList.toggle("held", letters.includes(button.value));
  report(letters);
};
const hold = (source, letter) => held.has(source) || (held.set(source, letter), send());
const release = (source) => held.delete(source) && send();
on("keydown", (event) => {
  const letter = arrows[event.code] ?? event.code.replace("Key", "");
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (!document.querySelector(`#keys button[value="${letter}"]`)) return;
  event.preventDefault();
  event.stopPropagation();
  hold(event.code, letter);
});
on("pointerdown", ({target, button, pointerId}) => {
  if (button === 0 && target.matches?.("#keys button")) hold(pointerId, target.value);
});
on("keyup", (event) => release(event.code));
for (const type of ["pointerup", "pointercancel"]) on(type, (event) => release(event.pointerId));
on("blur", (event) => event.target === window && [...held.keys()].forEach(release));
const timer = setInterval(() => held.size && send(), repeatMs);
signal.onabort = () => clearInterval(timer);
"""


def _button(letter: str, is_usable: bool) -> str:
    return f'<button value="{letter}"{"" if is_usable else " disabled"}>{_LABELS[letter]} ({letter})</button>'


class KeyPad:
    """The buttons W, A, S, D, E and Q, which are held with the mouse, a finger or their keys."""

    def __init__(self, server: viser.ViserServer, inbox: Inbox) -> None:
        self._html = server.gui.add_html("")
        self._usable = self._reported = ""
        self._reported_at = 0.0
        report = report_function(server, lambda letters: inbox.put(lambda: self._note(letters)))
        constants = f"const report = {report}, arrows = {json.dumps(_ARROWS)}, repeatMs = {REPEAT_MS};"
        run_script(server, constants + _SCRIPT)

    def _note(self, letters: str) -> None:
        self._reported, self._reported_at = letters, time.monotonic()

    def show(self, letters: str) -> None:
        """Offer these keys. Without any, the pad is hidden."""
        if letters != self._usable:
            self._usable = letters
            buttons = "".join(_button(letter, letter in letters) for letter in _LABELS)
            self._html.content = f'{_STYLE}<div id="keys">{buttons}</div>' if letters else ""

    @property
    def held(self) -> set[str]:
        is_recent = time.monotonic() < self._reported_at + SILENCE_S
        return set(self._reported) & set(self._usable) if is_recent else set()
