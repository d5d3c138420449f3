"""scrapy-playwright's page methods as actions."""

import json
from collections.abc import Callable, Iterable
from typing import Any

_HARMLESS = ("timeout", "no_wait_after", "strict", "delay")


def _wait(selector: str, state: str = "attached") -> dict[str, Any]:
    if state not in ("attached", "visible"):
        raise TypeError("it can only wait for an element to come")
    return {"type": "wait", "selector": selector}


def _write(selector: str, value: str) -> dict[str, Any]:
    return {"type": "write", "selector": selector, "text": value}


def _evaluate(expression: str, arg: object = None) -> dict[str, Any]:
    script = expression if arg is None else f"({expression.strip().rstrip(';')}\n)({json.dumps(arg)})"
    return {"type": "executeJavascript", "script": script}


# Their parameters have Playwright's names.
ACTIONS: dict[str, Callable[..., dict[str, Any] | None]] = {
    "click": lambda selector: {"type": "click", "selector": selector},
    "fill": _write,
    "select_option": lambda selector, value=None, label=None: _write(selector, label if value is None else value),
    "press": lambda selector, key: {"type": "press", "selector": selector, "key": key},
    "evaluate": _evaluate,
    "wait_for_selector": _wait,
    "wait_for_timeout": lambda timeout: {"type": "wait", "milliseconds": round(timeout)},
    "wait_for_load_state": lambda state=None: None,  # every action waits until the page has settled
}


def as_actions(methods: Iterable[Any]) -> list[dict[str, Any]]:
    """Raises ValueError."""
    actions = []
    for step in methods:
        if not isinstance(name := step.method, str) or name not in ACTIONS:
            raise ValueError(f"{name!r:.100} is not supported: choose from {', '.join(ACTIONS)}")
        ignored = () if name == "wait_for_timeout" else _HARMLESS
        keywords = {key: value for key, value in getattr(step, "kwargs", {}).items() if key not in ignored}
        try:
            actions.append(ACTIONS[name](*step.args, **keywords))
        except TypeError as error:
            raise ValueError(f"{name} is not supported in this form: {str(error).split('() ')[-1]}") from None
    return list(filter(None, actions))
