"""Whether and how a page is to be rendered."""

from typing import Any, NamedTuple

import orjson

from models.options import CrawlOptions
from tasks.policy.actions import Step, checked_actions, steps_of
from tasks.policy.actions import is_selector as is_selector

META_KEY = "pgcrawl.render"  # in a request's meta, so that it goes wherever the request does
MODES = ("never", "auto", "always")
MAX_SCROLLS = 100


class RenderOptions(NamedTuple):
    mode: str = "never"
    steps: tuple[Step, ...] = ()
    screenshot: str | None = None  # of the whole "page", or of the "window"
    load_media: bool = False

    @property
    def is_interactive(self) -> bool:
        """Whether the browser may go on to other pages."""
        return any(step.is_interactive for step in self.steps)

    @property
    def takes_pictures(self) -> bool:
        return bool(self.screenshot) or any(step.type == "screenshot" for step in self.steps)


def own_render_options(
    render: object = None,
    wait_for: object = None,
    scroll: object = 0,
    screenshot: object = False,
    actions: object = None,
) -> Any:
    """What a request keeps under META_KEY: None to leave it to the crawl, False for no browser, or its own options."""
    if not isinstance(render, bool | None) or not isinstance(screenshot, bool):
        raise ValueError("render and screenshot take True or False")
    if wait_for is not None and not is_selector(wait_for):
        raise ValueError(f"wait_for takes a CSS selector, and not {wait_for!r:.100}")
    if not isinstance(scroll, int) or not 0 <= scroll <= MAX_SCROLLS:
        raise ValueError(f"scroll takes the most times to scroll to the end, from 0 to {MAX_SCROLLS}")
    given = {"wait_for": wait_for, "scroll": int(scroll), "screenshot": screenshot}
    given["actions"] = None if actions is None else checked_actions(actions)
    own = {name: value for name, value in given.items() if value}
    if own and render is False:
        raise ValueError(f"{next(iter(own))} needs a browser, so render cannot be False")
    return own or render


def render_options(options: CrawlOptions, meta: str | None = None) -> RenderOptions:
    """Raises ValueError for a row that a user wrote wrongly."""
    own = _own(meta) if meta and META_KEY in meta else None
    mode = options.render if own is None else "always" if own else "never"
    if mode == "never":
        return _NEVER
    own = own if isinstance(own, dict) else {}
    wait_for, scroll = own.get("wait_for", options.wait_for), own.get("scroll", options.scroll)
    steps = [Step("wait", wait_for)] * bool(wait_for) + [Step("scroll", times=scroll)] * bool(scroll)
    if actions := own.get("actions", options.actions):
        mode, steps = "always", steps + steps_of(actions)
    screenshot = "page" if own.get("screenshot", options.screenshot) else None
    return RenderOptions(mode, tuple(steps), screenshot, options.load_media)


def keeps_routes(options: CrawlOptions, meta: str | None = None) -> bool:
    """Whether a request's hash route makes it a page of its own, which it does only in a browser."""
    try:
        return render_options(options, meta).mode != "never"
    except ValueError:
        return False


def _own(meta: str) -> Any:
    values = orjson.loads(meta)
    own = values.get(META_KEY) if isinstance(values, dict) else None
    if not isinstance(own, dict):
        return own_render_options(own)
    if unknown := set(own) - {"wait_for", "scroll", "screenshot", "actions"}:
        raise ValueError(f"{META_KEY} has no option {min(unknown)!r:.100}")
    return own_render_options(True, **own)


_NEVER = RenderOptions()
