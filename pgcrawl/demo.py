"""A small site on loopback, with a little of everything that a crawl meets."""

import contextlib
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_MOONS = {
    "Mercury": [],
    "Venus": [],
    "Earth": ["Moon"],
    "Mars": ["Phobos", "Deimos"],
    "Jupiter": ["Io", "Europa", "Ganymede", "Callisto"],
    "Saturn": ["Titan", "Enceladus"],
    "Uranus": ["Titania"],
    "Neptune": ["Triton"],
}
_ROBOTS = "User-agent: *\nDisallow: /mission-control/\n"
_REDIRECTS = {"/terra": "/earth"}


def _page(title: str, text: str, links: dict[str, str]) -> str:
    items = "".join(f'<li><a href="{href}">{label}</a></li>' for label, href in links.items())
    return f"<!doctype html><title>{title}</title><h1>{title}</h1><p>{text}</p><ul>{items}</ul>"


def _pages() -> dict[str, str]:
    planets = {planet: f"/{planet.lower()}" for planet in _MOONS}
    oddities = {"Terra": "/terra", "Pluto": "/pluto", "Staff": "/mission-control/", "More": "https://example.org/"}
    pages = {"/": _page("The Solar System", "Eight planets and some of their moons.", planets | oddities)}
    for place, (planet, path) in enumerate(planets.items(), 1):
        moons = {moon: f"{path}/{moon.lower()}" for moon in _MOONS[planet]}
        pages[path] = _page(planet, f"{planet} is planet number {place} from the Sun.", moons | {"Home": "/"})
        pages.update({href: _page(moon, f"{moon} orbits {planet}.", {planet: path}) for moon, href in moons.items()})
    return pages


class _Handler(BaseHTTPRequestHandler):
    pages = _pages()

    def do_GET(self) -> None:
        if self.path == "/robots.txt":
            status, kind, text = 200, "text/plain", _ROBOTS
        elif self.path in self.pages:
            status, kind, text = 200, "text/html", self.pages[self.path]
        elif self.path in _REDIRECTS:
            status, kind, text = 301, "text/plain", "Moved"
        else:
            status, kind, text = 404, "text/html", _page("Not found", "Not a planet.", {})
        self.send_response(status)
        if status == 301:
            self.send_header("Location", _REDIRECTS[self.path])
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: object) -> None:
        """The progress line has the terminal."""


@contextlib.contextmanager
def demo_site() -> Iterator[str]:
    """Yields the home page's URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
