"""What can be done on a page in the browser, and how people write it. No message repeats a text, key or script."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import quote

import orjson

from models.records import storable

MAX_ACTIONS, MAX_TIMES, MAX_REPEATS, MAX_SCREENSHOTS = 50, 100, 200, 10
MAX_WAIT_MILLISECONDS = 300_000
SCRIPT = "executeJavascript"
WAIT_FOR = "waitFor"  # Firecrawl's option, as a crawl stores it: a wait before the actions, which has no number
_SHORTEST_SECRET = 4  # a shorter text is hidden only as a whole word, or every message would be garbled
_REPEAT_MARK = "actions:"
_INTERACTIVE = ("click", "write", "press", SCRIPT)
_TEXT_SELECTOR = re.compile(r""":(?:has-text|text-is|text)\((?:"[^"]*"|'[^']*')\)|:visible\b""")
_OTHER_ENGINE = re.compile(r"(text=|xpath=|//)\S")
_MODIFIERS = {name.lower(): name for name in ("Control", "Alt", "Shift", "Meta")} | {"ctrl": "Control"}
_KEYS = {
    name.lower(): name
    for name in (
        *("Enter", "Tab", "Escape", "Space", "Backspace", "Delete", "Insert", "Home", "End", "PageUp", "PageDown"),
        *(f"Arrow{side}" for side in ("Up", "Down", "Left", "Right")),
        *(f"F{number}" for number in range(1, 13)),
        *(f"Key{letter}" for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"),
        *(f"Digit{digit}" for digit in range(10)),
    )
} | {"return": "Enter", "esc": "Escape"}


@dataclass(frozen=True)
class Step:
    """One action, once the page has loaded."""

    type: str
    selector: str | None = None
    milliseconds: int = 0
    direction: str = "down"
    times: int = 1
    all: bool = False
    optional: bool = False
    full_page: bool = False
    quality: int | None = None
    text: str = field(default="", repr=False)
    key: str = field(default="", repr=False)
    script: str = field(default="", repr=False)
    number: int = 0  # its place among the user's actions; 0 for one that an option such as --scroll stands for

    @property
    def is_interactive(self) -> bool:
        """Whether it may lead to another page."""
        return self.type in _INTERACTIVE

    def __str__(self) -> str:
        return f"action {self.number} ({self.type}" + (f" {self.selector!r:.200})" if self.selector else ")")


def is_selector(text: object) -> bool:
    from selectolax.lexbor import LexborHTMLParser, SelectolaxError

    try:
        return isinstance(text, str) and bool(text.strip()) and LexborHTMLParser("").css(text) is not None
    except (SelectolaxError, UnicodeError):
        return False


def names_engine(selector: str) -> bool:
    """Whether it is one of Playwright's selectors that are not CSS."""
    return _OTHER_ENGINE.match(selector) is not None


def _key(text: str) -> str | None:
    """In Playwright's spelling."""
    *held, last = re.split(r"\+(?=.)", text)
    known = (_KEYS | _MODIFIERS).get(last.lower(), last if re.fullmatch("[ -~]", last) else "")
    names = [*(_MODIFIERS.get(name.lower(), "") for name in held), known]
    return "+".join(names) if all(names) else None


class _Field(NamedTuple):
    meaning: str
    schema: dict[str, Any]
    read: Callable[[Any], Any]  # gives None for a wrong value


def _whole(least: int, most: int) -> _Field:
    def read(value: Any) -> int | None:
        return int(value) if type(value) in (int, float) and least <= value <= most and value == int(value) else None

    schema = {"type": "integer", "minimum": least, "maximum": most}
    return _Field(f"a whole number from {least} to {most:,}", schema, read)


def _string(most: int, meaning: str = "", check: Callable[[str], str | None] = str) -> _Field:
    def read(value: Any) -> str | None:
        return check(value) if isinstance(value, str) and len(value) <= most and storable(value) == value else None

    return _Field(meaning or f"text of at most {most:,} characters", {"type": "string", "maxLength": most}, read)


def _selector(text: str) -> str | None:
    return text if names_engine(text) or is_selector(_TEXT_SELECTOR.sub(":not(a)", text)) else None


_SWITCH = _Field("true or false", {"type": "boolean"}, lambda value: value if isinstance(value, bool) else None)
_FIELDS = {
    "selector": _string(1000, "a CSS selector of at most 1,000 characters", _selector),
    "milliseconds": _whole(0, MAX_WAIT_MILLISECONDS),
    "direction": _Field("up or down", {"enum": ["up", "down"]}, lambda way: way if way in ("up", "down") else None),
    "times": _whole(1, MAX_TIMES),
    "quality": _whole(1, 100),
    "text": _string(10_000),
    "key": _string(50, "a key like Enter, ArrowDown, a or Control+a", _key),
    "script": _string(50_000),
    **dict.fromkeys(("all", "optional", "fullPage"), _SWITCH),
}
# The fields that each type needs, and those that it may have.
_TYPES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "click": (("selector",), ("times", "all", "optional")),
    "write": (("text",), ("selector", "optional")),
    "press": (("key",), ("selector", "times", "optional")),
    "scroll": ((), ("direction", "selector", "times", "optional")),
    "wait": ((), ("milliseconds", "selector")),
    "screenshot": ((), ("fullPage", "quality")),
    "scrape": ((), ()),
    SCRIPT: (("script",), ()),
}
JSON_SCHEMA = {
    "oneOf": [
        {
            "type": "object",
            "properties": {"type": {"const": kind}} | {name: _FIELDS[name].schema for name in (*needed, *others)},
            "required": ["type", *needed],
            "additionalProperties": False,
        }
        for kind, (needed, others) in _TYPES.items()
    ]
}


def _from_line(line: str) -> dict[str, Any]:
    """Like `click 3x #more`, `write hello` or `wait 2s`."""
    kind, rest = re.match(r"\s*(\w*)[ :]?(.*)", line, re.DOTALL).groups()  # type: ignore[union-attr]
    if kind in ("write", "script", SCRIPT):
        return {"type": "write", "text": rest} if kind == "write" else {"type": SCRIPT, "script": rest}
    action: dict[str, Any] = {"type": kind if kind in _TYPES else None}  # the line may be a password that lost its verb
    rest = rest.strip()
    if kind == "click" and (found := re.match(r"([0-9]+x\s+)?\?\s*", rest)):
        action["optional"], rest = True, (found[1] or "") + rest[found.end() :]
    if kind == "scroll" and (found := re.match(r"(up|down)(\s+|$)", rest)):
        action["direction"], rest = found[1], rest[found.end() :]
    if found := re.match(r"([0-9]{1,9})x(\s+|$)", rest):
        action["times"], rest = int(found[1]), rest[found.end() :]
    if kind == "wait" and (found := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?(ms|s|)", rest)):
        return action | {"milliseconds": round(float(found[1]) * (1000 if found[2] == "s" else 1))}
    if kind == "screenshot" and rest == "full":
        return action | {"fullPage": True}
    return action | {"key" if kind == "press" else "selector": rest or None}


def _checked(given: object, number: int) -> dict[str, Any]:
    given = _from_line(given) if isinstance(given, str) else given
    if not isinstance(given, Mapping):
        raise ValueError(f'action {number} must be like {{"type": "click", "selector": "#more"}}')
    values = {"fullPage" if name == "full_page" else name: one for name, one in given.items() if one is not None}
    if not isinstance(kind := values.pop("type", None), str) or kind not in _TYPES:
        problem = f"{kind!r:.50} is not supported" if isinstance(kind, str) else "it has no known type"
        raise ValueError(f"action {number}: {problem}; choose from {', '.join(_TYPES)}")
    (needed, others), label, defaults = _TYPES[kind], f"action {number} ({kind})", vars(Step(kind))
    for name in (name for name in values if name not in (*needed, *others)):
        raise ValueError(f"{label}: {name!s:.50} is not supported")
    action = {"type": kind}
    for name in (*needed, *(name for name in others if name in values)):
        if (value := _FIELDS[name].read(values.get(name))) is None:
            raise ValueError(f"{label}: {name} must be {_FIELDS[name].meaning}")
        if name in needed or value != defaults[_attribute(name)]:
            action[name] = value
    if "all" in action and "times" in action:
        raise ValueError(f"{label}: give only one of all and times")
    return action


def _attribute(name: str) -> str:
    return "full_page" if name == "fullPage" else name


def checked_actions(given: object) -> list[dict[str, Any]]:
    """Objects and lines in the one form that is stored, so that equal actions are equal. Raises ValueError."""
    if not isinstance(given, list | tuple):
        raise ValueError("actions must be a list, like ['click #more', 'wait 1s']")
    if len(given) > MAX_ACTIONS:
        raise ValueError(f"a page may have at most {MAX_ACTIONS} actions")
    actions = [_checked(one, number) for number, one in enumerate(given, 1)]
    if sum(one.get("times", 1) for one in actions) > MAX_REPEATS:
        raise ValueError(f"with their repeats, a page may have at most {MAX_REPEATS} actions")
    if sum(one["type"] == "screenshot" for one in actions) > MAX_SCREENSHOTS:
        raise ValueError(f"a page may have at most {MAX_SCREENSHOTS} screenshot actions")
    if sum(one.get("milliseconds", 0) for one in actions) > MAX_WAIT_MILLISECONDS:
        raise ValueError(f"the waits in actions may together take at most {MAX_WAIT_MILLISECONDS // 1000} s")
    return actions


def steps_of(actions: Any) -> list[Step]:
    """For stored actions, which SQL may have written. Raises ValueError."""
    steps = []
    if actions and isinstance(first := actions[0], dict) and first.get("type") == WAIT_FOR:
        steps, actions = [Step(**_checked(first | {"type": "wait"}, 0))], actions[1:]
    for number, action in enumerate(checked_actions(actions), 1):
        steps.append(Step(**{_attribute(name): value for name, value in action.items()}, number=number))
    return steps


def without_texts(steps: Iterable[Step], message: str) -> str:
    """For words of the page's own, like an error or a path, which may quote what was written into it."""
    texts = {step.text for step in steps if step.text}
    forms = {one for text in texts for one in (text, quote(text), quote(text, ""), orjson.dumps(text).decode()[1:-1])}
    for form in sorted(forms, key=len, reverse=True):
        edges = (r"(?<!\w)", r"(?!\w)") if len(form) < _SHORTEST_SECRET else ("", "")
        message = re.sub(re.escape(form).join(edges), "***", message)
    return message


def repeat_for(actions: list[dict[str, Any]], repeat: str = "") -> str:
    """A request's `repeat`, extended so that it differs from one for the same URL with other actions or none."""
    return repeat + _REPEAT_MARK + hashlib.sha256(orjson.dumps(actions)).hexdigest()[:32]


def without_actions(repeat: str) -> str:
    return repeat.partition(_REPEAT_MARK)[0]
