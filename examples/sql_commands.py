"""Every SQL command in the PostgreSQL manual, with its purpose and synopsis.

pgcrawl crawl --spider examples/sql_commands.py -o commands.csv
"""

from collections.abc import Iterator

import pgcrawl


class SqlCommands(pgcrawl.Spider):
    start_urls = ("https://www.postgresql.org/docs/15/sql-commands.html",)

    def parse(self, response: pgcrawl.Response) -> Iterator[pgcrawl.Request]:
        yield from response.follow_all(css=".toc .refentrytitle a", callback=self.command)

    def command(self, response: pgcrawl.Response) -> Iterator[dict[str, str]]:
        name, _, purpose = response.css(".refnamediv p").xpath("normalize-space()").get("").partition(" — ")
        synopses = response.css(".refsynopsisdiv pre").xpath("string()").getall()
        yield {"command": name, "purpose": purpose, "synopsis": "\n".join(synopses).strip(), "url": response.url}
