"""Follows the README, the tutorial and the guides as a reader would, block by block.

A `python` block whose first line is like `# name.py` is saved under that name, and any other is run. `sh` and `sql`
blocks are run. Each line of a `text` block must be in the last output, where `...` stands for anything. A comment above
a block may say `keeps running`, `exits with N`, or `not run:` and why.
"""

import re
import sys

import pytest

from tests.support.processes import CHECKOUT, PROGRAMS, free_port, is_listening
from tests.support.waiting import until

BLOCK = re.compile(r"^(?:<!-- (.*?) -->\n)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
DEMO_PORT, PORTS = "8000", ("8000", "3002", "5555")
ON_A_FLEET = CHECKOUT / "docs/guides/fleet.md"
ON_A_LAPTOP = [CHECKOUT / "README.md", CHECKOUT / "docs/tutorial.md", *sorted(CHECKOUT.glob("docs/guides/*.md"))]
ON_A_LAPTOP.remove(ON_A_FLEET)


class Reader:
    def __init__(self, user, page, stand_ins=()):
        self.user, self.text, self.output = user, page.read_text(), ""
        self.ports = {port: free_port() for port in PORTS}
        self.variables = user.folder / "variables.sh"
        self.variables.touch()
        user.environment["PATH"] = f"{PROGRAMS}:{user.environment['PATH']}"
        for written, real in dict(stand_ins).items():
            assert written in self.text
            self.text = self.text.replace(written, real)
        if f"demo --serve {DEMO_PORT}" not in self.text:
            self.keep_running(f"pgcrawl demo --serve {self.ports[DEMO_PORT]}")
            self.text = re.sub(r"https://example\.com/", f"http://127.0.0.1:{DEMO_PORT}/", self.text)
        self.text = re.sub(rf"\b({'|'.join(PORTS)})\b", lambda port: str(self.ports[port[0]]), self.text)

    def keep_running(self, command):
        process = self.user.spawn("bash", "-c", f". {self.variables}\n{command}")
        for port in (port for port in self.ports.values() if re.search(rf"[ =]{port}\b", command)):
            until(lambda: is_listening(process, port))  # noqa: B023

    def run(self, script, status=0):
        """Exported variables last, as they do in a terminal."""
        script = f". {self.variables}\ntrap 'export -p > {self.variables}' EXIT\n{script}"
        process = self.user.spawn("bash", "-e", "-o", "pipefail", "-c", script)
        assert process.wait() == status, (script, process.log.read_text())
        self.output = process.log.read_text()

    def follow(self):
        outputs_seen = 0
        for remark, language, code in BLOCK.findall(self.text):
            if remark.startswith("not run: "):
                continue
            assert language == "text" or all(host == "127.0.0.1" for host in re.findall(r"https?://([^:/]+)", code)), (
                code
            )
            if language == "text":
                for line in code.splitlines():
                    pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
                    assert re.search(pattern, re.sub(r"[ \t]+", " ", self.output)), (line, self.output)
                outputs_seen += 1
            elif remark == "keeps running":
                self.keep_running(code)
            elif name := re.match(r"# ([\w/]+\.\w+)\n", code):
                (self.user.folder / name[1]).write_text(code)
            else:
                program = {"sh": None, "sql": "pgcrawl sql", "python": f"{sys.executable} -"}[language]
                script = f"{program} <<'END'\n{code}END" if program else code
                self.run(script, int(remark.removeprefix("exits with ") or 0))
        assert outputs_seen, "the page shows no result that could be compared"


@pytest.mark.timeout(400)
@pytest.mark.parametrize("page", ON_A_LAPTOP, ids=lambda page: page.stem)
def test_on_a_laptop(laptop, page):
    laptop.pgcrawl("up")  # so that each command need not start the stack
    Reader(laptop, page).follow()


@pytest.mark.timeout(400)
def test_on_a_fleet(cluster, postgres):
    cluster.start_broker()
    del cluster.environment["PGCRAWL_DATABASE_URL"], cluster.environment["PGCRAWL_BROKER_URL"]
    stand_ins = {
        "postgresql://pgcrawl:PASSWORD@db.example/pgcrawl": postgres.create_database("template0"),
        "redis://broker.example:6379/0": cluster.broker_url,
    }
    Reader(cluster, ON_A_FLEET, stand_ins).follow()
