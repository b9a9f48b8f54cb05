"""The troubleshooting page quotes only messages that the product has."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Put together at run time. test/bridge/faults/test_absent_simulator.py finds it in a real log.
ASSEMBLED = "waiting for CARLA at"


def texts_of(path):
    """A module's strings, without its docstrings. Python has joined those that span several lines."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (node for node in nodes if isinstance(node, ast.Constant) and node not in docstrings)
    return [node.value for node in constants if isinstance(node.value, str)]


def test_every_quoted_message_exists():
    sources = [*(ROOT / "carla_air_ros").rglob("*.py"), *(ROOT / "launch").glob("*.py")]
    product = "\n".join(text for path in sources for text in texts_of(path))
    rows = re.findall(r"^\| [^|]*? says ([^|]*)\|", (ROOT / "docs/troubleshooting.md").read_text(), re.M)
    quotes = [quote for row in rows for quote in re.findall("`([^`]+)`", row)]
    parts = [part.strip() for quote in quotes for part in quote.split("...")]
    assert len(quotes) >= 10
    assert [part for part in parts if part not in product and part != ASSEMBLED] == []
