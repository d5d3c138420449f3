import re

import pgcrawl
from docs import generate
from models.reasons import EXPLANATIONS, Reason
from models.settings import Settings
from pgcrawl.export.fields import ALL_FIELDS, CHUNK_FIELDS
from pgcrawl.export.selection import ROWS
from tests.support.postgres import sql
from tests.support.processes import CHECKOUT

PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md"), CHECKOUT / "examples/README.md"])


def doc(name):
    return (generate.REFERENCE / name).read_text()


def test_the_tables_of_flags_and_settings_are_up_to_date():
    for page, text in generate.pages().items():
        assert page.read_text() == text, "run docs/generate.py"
    listed = re.findall(r"^\| `PGCRAWL_(\w+)`", doc("settings.md"), re.MULTILINE)
    assert listed == [name.upper() for name in Settings.model_fields]


def test_every_field_and_public_name_is_described():
    assert set(re.findall(r"`(\w+)`", doc("export.md"))) >= {*ALL_FIELDS, *CHUNK_FIELDS, *ROWS}
    members = {name for kind in (pgcrawl.Crawl, pgcrawl.Page) for name in [*vars(kind), *kind.__annotations__]}
    public = {*pgcrawl.__all__, "open", *(name for name in members if not name.startswith("_"))}
    assert public - set(re.findall(r"`(?:pgcrawl\.)?(\w+)", doc("python.md"))) == set()


def test_the_readme_links_to_every_page():
    readme = (CHECKOUT / "README.md").read_text()
    assert [page for page in PAGES if page.name != "README.md" and f"({page.relative_to(CHECKOUT)}" not in readme] == []


def test_every_reason_is_explained():
    assert set(EXPLANATIONS) == set(Reason)
    assert [reason for reason in Reason if f"`{reason}`" not in doc("sql.md")] == []


def test_the_sql_examples_run(postgres):
    examples = [block for page in PAGES for block in re.findall(r"```sql\n(.*?)```", page.read_text(), re.DOTALL)]
    assert examples
    for example in examples:
        sql(postgres.create_database(), example)


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            assert (page.parent / path).exists(), (page.name, path)
            text = (page.parent / path if path else page).read_text() if anchor else ""
            headings = [re.sub(r"[^\w -]", "", line).strip().lower() for line in re.findall("^#+(.*)", text, re.M)]
            assert not anchor or anchor in [heading.replace(" ", "-") for heading in headings], (page.name, anchor)
