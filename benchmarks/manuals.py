"""How many pages of four manuals keep their menu, and how much of their text is lost, with and without the template.

python -m benchmarks.manuals     needs Debian's apache2-doc, postgresql-doc-15, python3.11-doc and sqlite3-doc
"""

import argparse
import hashlib
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tasks.extract.content import Choice, outline
from tasks.extract.reading import Source, Wanted, html_of, read
from tasks.extract.template import SAMPLE_PAGES, Template, learn
from training.labels import words

_DOCS = Path("/usr/share/doc")


class Manual(NamedTuple):
    """The selectors say what is right. Nothing but this benchmark knows them."""

    folder: str
    menus: tuple[str, ...]
    body: str
    not_body: str


MANUALS = {
    "Apache": Manual(
        "apache2-doc/manual",
        ("#page-header .menu", "#path", "#footer .menu", "#footer .apache"),
        "#page-content, #preamble, #module-list, #directive-list, #directive-ref, .section",
        "#quickview, .toplang, .bottomlang, .section:has(#comments_section), .section:has(#comments_thread)",
    ),
    "PostgreSQL": Manual("postgresql-doc-15/html", (".navheader", ".navfooter"), "body", ".navheader, .navfooter"),
    "Python": Manual("python3.11/html", (".related", "[aria-label='source link']", ".footer"), ".body", "nav"),
    "SQLite": Manual(
        "sqlite3", (".tagline", ".mainmenu"), "body", "svg, body > .nosearch, p[align=center]:has(small i)"
    ),
}


def _words(source: Source, choice: Choice = Choice(), template: Template = Template()) -> list[str]:  # noqa: B008
    return words(read(source, Wanted(main_text=True, choice=choice, template=template)).main_text or "")


def judge(manual: Manual, source: Source, template: Template) -> tuple[bool, Counter[str], int]:
    """Whether it keeps a menu, the words that it lost, and how many it should have."""
    found = _words(source, template=template)
    body = _words(source, Choice(select=(manual.body,), remove=(manual.not_body,)))
    text, own = " ".join(found), " ".join(body)
    menus = (_words(source, Choice(select=(menu,))) for menu in manual.menus)
    ends = [" ".join(end) for menu in menus if len(menu) > 2 for end in (menu[:5], menu[-5:])]
    return any(text.count(end) > own.count(end) for end in ends), Counter(body) - Counter(found), len(body)


def sources_of(manual: Manual, most: int | None) -> list[Source]:
    files = [file for file in (_DOCS / manual.folder).rglob("*.html") if not file.is_symlink()]
    if not files:
        raise SystemExit(f"{_DOCS / manual.folder} has no pages")
    files = sorted(files, key=lambda file: (len(file.parts), file))[:most]
    files.sort(key=lambda file: hashlib.sha256(bytes(file)).digest())  # as a crawl's sample is spread
    return [Source(f"https://example.com{file}", file.read_bytes(), "text/html") for file in files]


def template_of(sources: list[Source]) -> Template:
    return learn([outline(html_of(source) or "") for source in sources[:SAMPLE_PAGES]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, help="only so many of each, from the top, like a crawl that is cut short")
    most = parser.parse_args().pages
    for name, manual in MANUALS.items():
        sources = sources_of(manual, most)
        for label, template in (("page by page", Template()), ("with template", template_of(sources))):
            verdicts = [judge(manual, source, template) for source in sources]
            menus = sum(has_menu for has_menu, _, _ in verdicts)
            lost = sum(missing.total() for _, missing, _ in verdicts) / sum(size for _, _, size in verdicts)
            hurt = sum(missing.total() > size / 20 for _, missing, size in verdicts)
            print(f"{name:11}{label:14}{len(sources):5} pages: {menus} keep a menu,", end=" ")
            print(f"{lost:.2%} of the words are lost, {hurt} lose over 5%", flush=True)


if __name__ == "__main__":
    main()
