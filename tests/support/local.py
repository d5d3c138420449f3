"""Someone who uses the local stack."""

import contextlib
import json

import psutil

from models.settings import Settings
from tests.support import postgres
from tests.support.processes import Processes, clean_environment
from tests.support.waiting import until


class LocalUser(Processes):
    def __init__(self, folder):
        self.data = folder / "data"
        super().__init__(folder, clean_environment(data_dir=self.data))

    def sql(self, statement, *values):
        return postgres.sql(Settings(data_dir=self.data, database_url=None).database, statement, *values)

    def records(self, name):
        return [json.loads(line) for line in (self.folder / name).read_bytes().splitlines()]

    def stack_processes(self):
        """Every process of the stack works in its data folder, even one that has lost its parent."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.cwd().startswith(str(self.data)):
                    found.append(process)
        return found

    def close(self):
        super().close()
        if self.stack_processes():
            self.pgcrawl("down")
            until(lambda: not self.stack_processes())
        for log in self.data.glob("logs/*.log"):
            print(f"--- {log.name}\n{log.read_text(errors='replace')[-3000:]}")
