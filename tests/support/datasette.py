"""Datasette on loopback, with one table whose columns it offers as facets."""

import contextlib
import random
import sqlite3

from tests.support.faceted_shop import FILTERS
from tests.support.processes import PROGRAMS, Processes, clean_environment, free_port, is_listening, open_folder
from tests.support.waiting import until


@contextlib.contextmanager
def running_datasette(rows, per_page=20):
    """Yields its home page's URL. Row N is at shop/products/N."""
    chance, port = random.Random(1), free_port()
    with open_folder() as folder, contextlib.closing(Processes(folder, clean_environment())) as processes:
        with contextlib.closing(sqlite3.connect(folder / "shop.db")) as database, database:
            database.execute(f"CREATE TABLE products (id integer PRIMARY KEY, name, {', '.join(FILTERS)})")
            for number in range(rows):
                values = [number, f"Product {number}", *map(chance.choice, FILTERS.values())]
                database.execute(f"INSERT INTO products VALUES ({', '.join('?' * len(values))})", values)
        settings = ("--setting", "default_page_size", per_page)
        server = processes.spawn(PROGRAMS / "datasette", "shop.db", "--port", port, *settings)
        until(lambda: is_listening(server, port))
        yield f"http://127.0.0.1:{port}/"
