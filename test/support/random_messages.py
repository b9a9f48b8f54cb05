"""Random messages of any ROS type, made from the type's own description."""

import math
import re

from rosidl_parser import definition

from support.ros import kind

WILD_FLOATS = (math.nan, math.inf, -math.inf, 0.0, -1.0, 1e-30, 1e6, -9e8, 3e38)
WILD_TEXTS = (
    "",
    " ",
    "/",
    "a//b",
    "../..",
    "{",
    "[]",
    "null",
    '{"version": 1}',
    "%s {0}",
    "車\n",
    "(",
    "9" * 400,
)
HUGE_TEXT_CHARACTERS, HUGE_SEQUENCE_ITEMS = 3_000_000, 12_000


class RandomMessages:
    """A source of messages whose fields are plausible, except for a share of wild ones.

    `choices` maps a field's name to its plausible values. Other fields get small numbers or empty text.
    """

    def __init__(self, random, choices, wild_share):
        self._random, self._choices, self._wild_share = random, choices, wild_share
        self._is_huge = False

    def make(self, message_type):
        message = message_type()
        for name, slot in zip(message.get_fields_and_field_types(), message_type.SLOT_TYPES, strict=True):
            setattr(message, name, self._value(name, slot))
        return message

    def _is_wild(self):
        return self._random.random() < self._wild_share

    def _takes_huge_size(self):
        """At most one field is huge, so that nested sequences do not multiply."""
        takes = not self._is_huge and self._is_wild() and self._random.random() < 0.1
        self._is_huge |= takes
        return takes

    def _value(self, name, slot):
        random = self._random
        fitting = [value for value in self._choices.get(name, ()) if _fits(value, slot)]
        if fitting and not self._is_wild():
            return random.choice(fitting)
        if isinstance(slot, definition.Array):
            return [self._value(name, slot.value_type) for _ in range(slot.size)]
        if isinstance(slot, definition.AbstractSequence):
            if not slot.has_maximum_size() and self._takes_huge_size():
                return [self._value(name, slot.value_type)] * HUGE_SEQUENCE_ITEMS
            count = min(random.randint(0, 3) if self._is_wild() else 1, getattr(slot, "maximum_size", 3))
            return [self._value(name, slot.value_type) for _ in range(count)]
        if isinstance(slot, definition.NamespacedType):
            return self.make(kind("/".join(slot.namespaced_name())))
        if isinstance(slot, definition.AbstractGenericString):
            text = random.choice(WILD_TEXTS) if self._is_wild() else ""
            text = "x" * HUGE_TEXT_CHARACTERS if self._takes_huge_size() else text
            return text[: getattr(slot, "maximum_size", None)]
        return self._number(slot.typename)

    def _number(self, type_name):
        random = self._random
        if type_name == "boolean":
            return random.random() < 0.5
        if type_name == "octet":
            return random.randbytes(1)
        if type_name in ("float", "double"):
            return random.choice(WILD_FLOATS) if self._is_wild() else random.uniform(-1, 1)
        if not self._is_wild():
            return random.randint(0, 2)
        is_unsigned, bits = re.fullmatch(r"(u?)int(\d+)", type_name).groups()
        lowest = 0 if is_unsigned else -(2 ** (int(bits) - 1))
        return random.choice((lowest, lowest + 2 ** int(bits) - 1, 100))


def _fits(value, slot):
    """Whether a choice has the slot's type. Fields of different types may share a name."""
    if isinstance(slot, definition.BasicType):
        return type(value) is {"boolean": bool, "float": float, "double": float}.get(slot.typename, int)
    if isinstance(slot, definition.AbstractNestedType):
        return isinstance(value, list)
    if isinstance(slot, definition.NamespacedType):
        return type(value).__name__ == slot.name
    return isinstance(value, str)
