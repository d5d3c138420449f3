import re

from typer.main import get_command

from models.reasons import EXPLANATIONS, Reason
from models.settings import Settings
from pgcrawl.cli.main import app
from pgcrawl.export.fields import ALL_FIELDS, CHUNK_FIELDS
from pgcrawl.export.selection import ROWS
from tests.support.postgres import sql
from tests.support.processes import CHECKOUT


def doc(name):
    return (CHECKOUT / "docs" / name).read_text()


def test_the_settings_page_lists_exactly_the_settings():
    listed = re.findall(r"^\| `PGCRAWL_(\w+)`", doc("settings.md"), re.MULTILINE)
    assert set(listed) == {name.upper() for name in Settings.model_fields}


def test_every_command_flag_and_field_is_described():
    words = set(re.findall(r"[\w-]+", doc("cli.md")))
    for name, command in get_command(app).commands.items():
        assert name in words
        for option in command.params:
            assert option.param_type_name == "argument" or words & set(option.opts), option.opts
    assert set(re.findall(r"`(\w+)`", doc("export.md"))) >= {*ALL_FIELDS, *CHUNK_FIELDS, *ROWS}


def test_every_reason_is_explained():
    assert set(EXPLANATIONS) == set(Reason)
    assert [reason for reason in Reason if f"`{reason}`" not in doc("sql.md")] == []


def test_the_sql_examples_run(postgres):
    pages = [CHECKOUT / "README.md", *(CHECKOUT / "docs").glob("*.md")]
    examples = [block for page in pages for block in re.findall(r"```sql\n(.*?)```", page.read_text(), re.DOTALL)]
    assert examples
    for example in examples:
        sql(postgres.create_database(), example)


def test_links_between_pages_lead_somewhere():
    for page in [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("[a-z]*/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            assert (page.parent / path).exists(), (page.name, path)
            text = (page.parent / path if path else page).read_text() if anchor else ""
            headings = [re.sub(r"[^\w -]", "", line).strip().lower() for line in re.findall("^#+(.*)", text, re.M)]
            assert not anchor or anchor in [heading.replace(" ", "-") for heading in headings], (page.name, anchor)
