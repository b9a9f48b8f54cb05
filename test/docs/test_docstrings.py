"""Every class of the package says what it is."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parents[2] / "carla_air_ros"


def classes_without_docstring(source):
    classes = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ClassDef))
    return [f"{node.lineno}: {node.name}" for node in classes if not ast.get_docstring(node)]


def test_nested_classes_and_empty_docstrings_are_found():
    source = 'class A:\n  "Text."\n  def f():\n    class _B: pass\nclass C:\n  " "\n'
    assert sorted(classes_without_docstring(source)) == ["4: _B", "5: C"]


def test_every_class_has_a_docstring():
    paths = sorted(PACKAGE.rglob("*.py"))
    assert len(paths) > 100
    missing = [
        f"{path.relative_to(PACKAGE.parent)}:{place}"
        for path in paths
        for place in classes_without_docstring(path.read_text(encoding="utf-8"))
    ]
    assert not missing, "\n".join(["these classes have no docstring:", *missing])
