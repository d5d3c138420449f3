"""A small site on loopback, with a little of everything that a crawl meets. The tutorial and the guides use it."""

import contextlib
import itertools
import secrets
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

from models.errors import UsageError

_PLANETS = {  # with the equator's diameter in km, and some moons
    "Mercury": (4879, []),
    "Venus": (12104, []),
    "Earth": (12756, ["Moon"]),
    "Mars": (6792, ["Phobos", "Deimos"]),
    "Jupiter": (142984, ["Io", "Europa", "Ganymede", "Callisto"]),
    "Saturn": (120536, ["Titan", "Enceladus"]),
    "Uranus": (51118, ["Titania"]),
    "Neptune": (49528, ["Triton"]),
}
_ROBOTS = "User-agent: *\nDisallow: /mission-control/\n"
_LOGIN_FORM = """<!doctype html><title>Log in</title><h1>Log in</h1><form method="post">
<label>User <input name="user"></label> <label>Password <input name="password" type="password"></label>
<button>Log in</button></form>"""
_LONGEST_FORM = 1000


def _links(links: dict[str, str], kind: str = "other") -> str:
    items = "".join(f'<li><a class="{kind}" href="{href}">{label}</a></li>' for label, href in links.items())
    return f"<ul>{items}</ul>" if items else ""


def _page(title: str, text: str, links: str = "", menu: str = '<a href="/">Home</a>') -> str:
    main = f"<main><h1>{title}</h1><p>{text}</p>{links}</main>"
    return f'<!doctype html><html lang="en"><title>{title}</title><nav>{menu}</nav>{main}</html>'


def _public_pages() -> dict[str, str]:
    """The home page does not link to /sky/ or /members/, which are for the guides."""
    planets = {planet: f"/{planet.lower()}" for planet in _PLANETS}
    oddities = {"Terra": "/terra", "Pluto": "/pluto", "Staff": "/mission-control/", "More": "https://example.org/"}
    home_links = _links(planets, "planet") + _links(oddities)
    pages = {"/": _page("The Solar System", "Eight planets and some of their moons.", home_links)}
    for place, (planet, (diameter, names)) in enumerate(_PLANETS.items(), 1):
        moons = {moon: f"{planets[planet]}/{moon.lower()}" for moon in names}
        size = f'It is <span class="diameter">{diameter:,} km</span> across.'
        pages[planets[planet]] = _page(
            planet, f"{planet} is planet number {place} from the Sun. {size}", _links(moons, "moon")
        )
        for moon, href in moons.items():
            pages[href] = _page(moon, f"{moon} orbits {planet}.", _links({planet: planets[planet]}))
    pages["/sky/"] = _page("The sky", "What to look for.", _links({"Tonight": "/sky/tonight", "Tips": "/sky/tips"}))
    pages["/sky/tips"] = _page("Tips", "Give your eyes twenty minutes to get used to the dark.")
    return pages


def _members_pages() -> dict[str, str]:
    menu, links = '<a href="/members/logout">Log out</a>', _links({"Meetings": "/members/meetings"})
    return {
        "/members/": _page("Members", "Welcome to the astronomy club.", links, menu),
        "/members/meetings": _page("Meetings", "We meet at each new moon.", menu=menu),
    }


class _Site(ThreadingHTTPServer):
    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.public, self.members = _public_pages(), _members_pages()
        self.tonight = itertools.cycle(("Mars", "Jupiter", "Saturn", "Venus", "Mercury"))
        self.sessions: set[str] = set()


class _Handler(BaseHTTPRequestHandler):
    server: _Site

    def do_GET(self) -> None:
        site, path = self.server, self.path
        sessions = site.sessions.intersection(self.headers.get("Cookie", "").split("; "))
        if path == "/robots.txt":
            self._send(200, _ROBOTS, kind="text/plain")
        elif path in site.public:
            self._send(200, site.public[path])
        elif path == "/terra":
            self._send(301, Location="/earth")
        elif path == "/sky/tonight":
            self._send(200, _page("Tonight", f"Look for {next(site.tonight)} after sunset."))
        elif path == "/login":
            self._send(200, _LOGIN_FORM)
        elif path in site.members and sessions:
            self._send(200, site.members[path])
        elif path.startswith("/members/"):
            if path == "/members/logout":
                site.sessions -= sessions
            self._send(302, Location="/login")
        else:
            self._send(404, _page("Not found", "Not a planet."))

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        form = parse_qs(self.rfile.read(min(int(length), _LONGEST_FORM) if length.isdecimal() else 0).decode("latin-1"))
        if (self.path, form.get("user"), form.get("password")) == ("/login", ["demo"], ["stars"]):
            self.server.sessions.add(session := f"demo_session={secrets.token_hex(16)}")
            self._send(303, Location="/members/", Set_Cookie=f"{session}; Path=/")
        else:
            self._send(401, _LOGIN_FORM)

    def _send(self, status: int, text: str = "", kind: str = "text/html", **headers: str) -> None:
        self.send_response(status)
        headers |= {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(text.encode()))}
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: object) -> None:
        """The progress line has the terminal."""


@contextlib.contextmanager
def demo_site(port: int = 0) -> Iterator[str]:
    """Yields the home page's URL."""
    try:
        server = _Site(port)
    except OSError as error:
        raise UsageError(f"cannot serve the demo site on port {port} ({error.strerror}): choose another") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
