import csv
import gzip
import io
import json

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.errors import UsageError
from pgcrawl.seeds.files import SeedReader

A, B, C = "https://a.test/x", "http://b.test/?q=1,2", "https://c.test/caf%C3%A9"
RAW_C = "https://c.test/café"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Returns the URLs and the warnings."""
    folder = tmp_path_factory.mktemp("seeds")

    def read_content(content, name="seeds", **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        warnings = []
        return [seed.url.href for seed in SeedReader(warnings.append, **options).read(str(folder / name))], warnings

    return read_content


def workbook(*sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        f"# mine\n\n  {A}\xa0 # first\r<{B}>\r\n{RAW_C}\n\x1a",
        f"URL\n{A}\n{B}\n{RAW_C}".encode("utf-16"),
        f"{A}\n{B}\n{RAW_C}".encode("utf-16-be"),
        f"{A}\r\n{B}\r\n{RAW_C}\r\n".encode("utf-32"),
        gzip.compress(f"\ufeff{A}\n{B}\n".encode()) + gzip.compress(f"\ufeff{RAW_C}".encode()),
        f'Our sites,,\n,,\nName,Where,Rank\nA,{A},1\n"B\nB","{B}",2\n,,\nC,{RAW_C},3',
        f"sep=;\nname;link;file\nA;{A};a.pdf\nB;{B};b.pdf\nC;{RAW_C};c.pdf",
        f"{A}\tFirst\n{B}\tSecond\n{RAW_C}\tThird",
        f"1;{A}\n2;{B}\n3;{RAW_C}",
        f"{A}\t\n{B}\tSecond\n{RAW_C}\tThird",
        f'url,referrer\n{A},{C}\n"{B}",{A}\n{RAW_C},{A}',
        f"host;page\nexample.com;{A}\nexample.org;{B}\nexample.net;{RAW_C}",
        f'name,url\n"never closed,{A}\nB,"{B}"\n5" disk,{RAW_C}',
        "\n".join(json.dumps({"id": 1, "href": url, "tags": []}) for url in (A, B, RAW_C)),
        "\n".join(json.dumps(url) for url in (A, B)) + f'\n"{RAW_C}"',
        workbook(
            [["Notes"]], [[], [None, "Our sites"], [None, "Rank", "Website"], [None, 1, A], [], [None, 2, B]], [[RAW_C]]
        ),
    ],
)
def test_each_form_gives_what_a_clean_list_gives(read, content):
    assert read(content) == ([A, B, C], [])


def test_bare_domains_are_told_from_file_names_and_numbers(read):
    urls, warnings = read(
        "example.com\nwww.example.co.uk/a\nlocalhost:8000\n127.0.0.1\nbücher.de\nnotes.txt\n1.5\na@example.com"
    )
    hosts = ["example.com/", "www.example.co.uk/a", "localhost:8000/", "127.0.0.1/", "xn--bcher-kva.de/"]
    assert urls == [f"https://{host}" for host in hosts]
    assert len(warnings) == 3


@pytest.mark.parametrize(
    ("content", "place"),
    [
        (f"{A}\n\nhtp://me:secret@a.test\n{C}", "line 3"),
        (f"name,url\nA,{A}\n#1 Plumbing,{A}b\nC,{C}", "line 3"),
        (f'name,url\nA,{A}\n"Big Joe,{A}b\nTV 27",{C}', "line 3"),
        (f"nonsense\n{A}\n{C}", "line 1"),
        (f"{A}\n{A} My site\n{C}", "line 2"),
        (f'name,url\n"two\nlines",{A}\nB,\nC,{C}', "line 4"),
        (f'{{"url": "{A}"}}\n{{"url": \n{{"url": "{C}"}}', "line 2"),
        (f'{{"url": "{A}"}}\n{{"url": null}}\n{{"url": "{C}"}}', "line 2"),
        (workbook([[], [None, "url"], [None, A], [None, 7], [None, C]]), "row 4"),
    ],
)
def test_a_bad_line_is_reported_with_its_number_and_the_rest_go_on(read, content, place):
    urls, [warning] = read(content)
    assert urls == [A, C]
    assert f"{place}:" in warning
    assert "secret" not in warning


def test_a_guessed_encoding_is_named_when_a_url_depends_on_it(read):
    assert read(f"name;url\nZürich;{A}".encode("cp1252")) == ([A], [])
    urls, [warning] = read(f"name;url\nCafé crème;{RAW_C}".encode("cp1252"))
    assert urls == [C]
    assert "--seeds-encoding" in warning
    assert read(f"{RAW_C}".encode("mac-roman"), encoding="mac-roman") == ([C], [])


@pytest.mark.parametrize(("encoding", "warnings"), [("utf-8", 0), ("cp1252", 1)])
def test_the_first_accent_may_be_far_down(read, encoding, warnings):
    urls, given = read(("# a long preamble\n" * 30_000 + f"{A}\n{RAW_C}\n{RAW_C}\n").encode(encoding))
    assert (urls, len(given)) == ([A, C, C], warnings)


def test_a_named_encoding_does_not_apply_to_a_workbook(read):
    assert read(workbook([[RAW_C]]), encoding="cp1250") == ([C], [])


def test_a_comma_that_may_or_may_not_separate_columns_is_pointed_out(read):
    content = f"{A},1\n{C},2"
    for name, expected in (("seeds.txt", [f"{A},1", f"{C},2"]), ("seeds.csv", [A, C])):
        urls, [warning] = read(content, name)
        assert urls == expected
        assert "comma" in warning
    assert read(content, column="1") == ([A, C], [])


def test_a_url_in_the_title_is_no_seed(read):
    urls, [warning] = read(f"Source:,{C}\nname,url\nA,{A}")
    assert urls == [A]
    assert "title" in warning


def test_a_first_row_with_an_empty_cell_is_no_heading(read):
    assert read("a.example.com,\nb.example.com,Bee\nc.example.com,Cee")[0][0] == "https://a.example.com/"


def test_a_column_that_is_named_for_it_wins_over_a_fuller_one(read):
    assert read(f"name,homepage,source\nA,example.com,{A}\nB,,{A}\nC,,{C}")[0] == ["https://example.com/"]


def test_two_columns_of_urls_need_a_choice(read):
    content = f"from,to\n{A},{C}"
    with pytest.raises(UsageError, match="from and to: choose one with --url-column"):
        read(content)
    assert read(content, column="To") == read(content, column="2") == ([C], [])
    with pytest.raises(UsageError, match="one of from, to"):
        read(content, column="url")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no URL"),
        ("name\nAlice", "begins with 'name'"),
        (gzip.compress(A.encode())[:-5], "cut short"),
        (json.dumps([A, B]), "JSON Lines"),
        (json.dumps([{"url": A}], indent=2), "JSON Lines"),
        (f"<urlset><loc>{A}</loc>", "sitemap"),
        (b"%PDF-1.7", "application/pdf"),
        (f"{{\\rtf1\\ansi\n{A}\\\n}}", "rich text"),
        (f"{RAW_C}\n".encode("cp1252") + RAW_C.encode(), "line 2 is in UTF-8, but other text is not"),
        (b"PK\x03\x04 and no more", "as a workbook"),
        (bytes(range(256)) * 4, "not text"),
    ],
)
def test_a_file_without_seeds_gets_a_message_that_names_the_cause(read, content, cause):
    with pytest.raises(UsageError, match=cause):
        read(content)


URLS = st.from_regex(r"https?://[a-z]{1,8}\.test/[a-z0-9]{0,5}(\?[a-z]=[a-z,;|]{1,4})?", fullmatch=True)
NAMES = st.text(st.sampled_from("ab ,;\t\"'|é\n"), max_size=6).map("n{}".format)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(st.tuples(URLS, NAMES), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    order=st.sampled_from([1, -1]),
    title=st.sampled_from([[], [["Our sites"], []]]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    pack=st.sampled_from([bytes, gzip.compress]),
)
@pytest.mark.slow
def test_any_table_that_a_spreadsheet_saves_gives_its_urls(
    read, rows, delimiter, line_end, encoding, order, title, quoting, pack
):
    text = io.StringIO(newline="")
    table = title + [row[::order] for row in [("Location", "Name"), *rows]]
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(table)
    content = pack(text.getvalue().replace("\r\n", line_end).encode(encoding))
    assert read(content) == ([url for url, _ in rows], [])


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.binary(max_size=4) | st.sampled_from([A.encode(), b"\n", b",", b'"', b"{", b"\t", b"url", b"\xff\xfe"]))
)
@pytest.mark.slow
def test_any_bytes_give_seeds_or_a_message(read, pieces):
    try:
        urls, _ = read(b"".join(pieces))
    except UsageError as error:
        assert "seeds" in str(error)
    else:
        assert urls
