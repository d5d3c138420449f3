"""The results that a command writes."""

from typing import TYPE_CHECKING, NamedTuple, Self

from models.errors import UsageError
from pgcrawl.cli.progress import phase
from pgcrawl.cli.terminal import count, say
from pgcrawl.export.destination import Destination
from pgcrawl.export.selection import Selection

if TYPE_CHECKING:
    from models.database import Database
    from pgcrawl.spiders import ChosenSpider


class Output(NamedTuple):
    destination: Destination
    selection: Selection

    @classmethod
    def optional(
        cls, output: str | None, format_name: str | None, selection: Selection, spider: "ChosenSpider | None" = None
    ) -> Self | None:
        if output is None and (format_name or selection != Selection()):
            given = [name for name, value in selection._asdict().items() if value][::-1] or ["format"]
            raise UsageError(f"--{given[0].replace('_', '-')} describes the output: add -o FILE")
        if output is None:
            return None
        return cls(
            *(
                spider.output(output, format_name, selection)
                if spider
                else (Destination(output, format_name), selection)
            )
        )

    def fit(self, *, has_spider: bool) -> Self:
        return self._replace(selection=self.destination.fit(self.selection, has_spider=has_spider))

    def warn(self) -> None:
        for warning in self.selection.idle_flags():
            say(f"pgcrawl: warning: {warning}")

    def write(self, database: "Database", crawl: str) -> None:
        from pgcrawl.export.rows import read_table

        written = self.destination.write(table := read_table(database, crawl, self.selection, phase))
        say(f"Wrote {count(written, 'record')} to {self.destination.name}")
        for note in table.notes():
            say(note)
