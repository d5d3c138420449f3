import datetime
import gzip
import io
import random
import zipfile
from pathlib import Path

import openpyxl
import pytest

from tasks.extract import office
from tasks.extract.content import Choice
from tasks.extract.pdf_layout import PageText, _page_markdown
from tasks.extract.reading import Source, Wanted, read
from tasks.extract.sniffing import may_have_text
from tests.support.documents import PICTURE, SENTENCE, docx, epub, line, odt, pdf, pptx, zipped

ALL = Wanted(markdown=True, main_text=True, text=True, metadata=True)
NOISE = random.Random(1).randbytes(500)
ABOUT = "/Title(Tide tables)/Author(Ann Lee)/CreationDate(D:20240201100000Z)"
DOCUMENTS = {
    "pdf": pdf(line(SENTENCE), info=ABOUT, catalog="/Lang(de)"),
    "docx": docx(),
    "pptx": pptx(),
    "odt": odt(),
    "epub": epub(),
}


def reading(body, content_type="application/octet-stream", charset=None, wanted=ALL):
    return read(Source("http://site.test/file", body, content_type, charset), wanted)


def fixture(name):
    return gzip.decompress(Path(__file__).with_name("files").joinpath(f"{name}.gz").read_bytes())


def workbook(*rows, far=None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    if far:
        book.active[far] = "far"
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("name", DOCUMENTS)
@pytest.mark.parametrize(
    "stated", [(None, None), ("application/zip", None), ("text/plain", None), ("text/html", "gbk")]
)
def test_a_document_is_read_whatever_the_server_calls_it(name, stated):
    found = reading(DOCUMENTS[name], *stated)
    title = "Tide tables " * (name == "epub")
    assert (found.main_text, found.text, found.problem) == (title + SENTENCE, title + SENTENCE, None)
    assert found.markdown.splitlines()[-1] == SENTENCE
    about = [found.metadata[key] for key in ("title", "author", "published", "language")]
    assert about == ["Tide tables", "Ann Lee", "2024-02-01", "de"]
    assert may_have_text(*stated)


@pytest.mark.parametrize(
    "body",
    [
        pytest.param(pdf(line(SENTENCE), password=""), id="only an owner's password"),
        pytest.param(b"<br /><b>Warning</b>: headers were sent\n" + pdf(line(SENTENCE)), id="behind a warning"),
        pytest.param(pdf(line(SENTENCE)).replace(b"startxref\n", b"startxref\n1"), id="a wrong offset"),
        pytest.param(pdf(PICTURE + "3 Tr " + line(SENTENCE)), id="a scan with a layer from OCR"),
        pytest.param(b"{\\rtf1\\ansi " + SENTENCE.encode() + b"\\par}", id="RTF"),
        pytest.param(f"<!doctype html><p>{SENTENCE}".encode(), id="a web page"),
    ],
)
def test_what_is_odd_but_can_be_opened_gives_its_text(body):
    found = reading(body, "application/pdf")
    assert (found.markdown, found.text, found.problem) == (SENTENCE, SENTENCE, None)


LOCKED_PART = '<manifest:file-entry manifest:full-path="content.xml"><manifest:encryption-data/></manifest:file-entry>'
DRM = '<encryption><CipherReference URI="one.xhtml"/></encryption>'
WITHOUT_TEXT = {
    "scanned": [
        pdf(PICTURE, PICTURE),
        pdf(PICTURE + line("Scanned by an app", y=20), ""),
        pdf("9 9 m 20 20 l 30 9 l f " * 300),
    ],
    "encrypted": [
        pdf(line(SENTENCE), password="secret"),
        odt(LOCKED_PART),
        fixture("locked.docx"),
        epub(**{"one.xhtml": NOISE, "META-INF/encryption.xml": DRM}),
    ],
    "damaged": [
        b"%PDF-1.4\n" + NOISE,
        DOCUMENTS["pdf"][:200],
        docx()[:-100],
        epub()[:-100],
        fixture("tides.doc")[:3000],
    ],
    "empty": [pdf(""), docx(""), b"", b" \n"],
    "too_costly": [workbook(["near"], far="XFD1048576"), docx("a" * 8 * 10**6)],
    "not_text": [NOISE, b"\x89PNG\r\n\x1a\n", b"GIF89a" + b"a" * 50, gzip.compress(b"<p>a"), zipped({"a.txt": "a"})],
}


@pytest.mark.parametrize(
    ("problem", "number"), [(key, n) for key, some in WITHOUT_TEXT.items() for n in range(len(some))]
)
def test_a_file_without_text_says_why(problem, number):
    found = reading(WITHOUT_TEXT[problem][number], "text/plain")
    assert (found.problem, (found.markdown or "").strip(), (found.text or "").strip()) == (problem, "", "")


def test_the_text_is_all_that_a_reader_sees():
    page = b"""<nav>Home</nav><p>10<sup>6</sup> <b>Fer</b>ries<x-y><template shadowrootmode=open> sail</template></x-y>
        <svg><title>Chart</title><text>May</text><text>June</text></svg><p hidden>Error</p><button>Copy</button>"""
    for wanted in (ALL, Wanted(text=True)):
        assert reading(page, "text/html", wanted=wanted).text == "Home 10^6 Ferries sail May June Copy"


def test_a_file_of_word_97_gives_its_text_and_properties():
    found = reading(fixture("tides.doc"), "application/msword")
    assert (found.markdown, found.metadata["title"], found.metadata["author"]) == (SENTENCE, "Marées", "Ann Lee")


def test_binary_data_is_no_web_page_but_text_with_odd_bytes_is_text():
    assert reading(NOISE, "text/html", "windows-1252")[:3] == (None, None, None)
    assert reading(b"<p>a" + b"\0" * 50 + b" b", "text/html").text == "a b"
    assert reading("a b c d e f".encode("utf-16"), "text/plain").text == "a b c d e f"
    assert reading(b"A PDF begins with %PDF-1.4 and ends with %%EOF", "text/plain").text.startswith("A PDF")


@pytest.mark.parametrize("content_type", ["application/json", "text/csv", "application/rss+xml", "image/png"])
def test_data_and_media_give_no_text_and_their_bodies_need_not_be_read(content_type):
    assert (reading(b"a,b", content_type).problem, may_have_text(content_type, None)) == ("not_text", False)


def test_a_partly_scanned_pdf_gives_its_other_pages_and_a_cover_is_no_scan():
    found = reading(pdf(line(SENTENCE), PICTURE))
    assert (found.problem, found.markdown, found.text) == ("partly_scanned", SENTENCE, SENTENCE)
    assert reading(pdf(PICTURE, *[line(SENTENCE)] * 10)).problem is None


def test_a_pdf_keeps_its_headings_and_loses_its_running_heads():
    def page(number):
        body = "".join(line(f"Row {row} of the timetable lists one more ferry.", 660 - 14 * row) for row in range(6))
        head, foot = line("Harbour handbook", 770, size=9), line(str(number + 4), 30, size=9)
        return head + line(f"Chapter {number}", 730, size=22) + body + foot

    found = reading(pdf(*map(page, (1, 2, 3))))
    blocks = [block for block in found.markdown.split("\n") if block and "Row" not in block]
    assert blocks == ["Harbour handbook", "# Chapter 1", "# Chapter 2", "# Chapter 3"]
    assert found.text.count("Harbour handbook") == 3


def test_a_pdfs_own_tags_and_asterisks_stay_text():
    assert reading(pdf(line("Use <script> for 2*3*4 now."))).markdown.endswith(r"Use \<script> for 2\*3\*4 now.")


@pytest.mark.parametrize(
    ("laid_out", "expected"),
    [
        ("# Theferryleaves the **north** quay at noon.", "# The ferry leaves the **north** quay at noon."),
        ("# The fer- ry leaves the north quay at noon.", f"# {SENTENCE}"),
        ("# The quay at noon.", SENTENCE),
    ],
)
def test_the_layout_of_a_pdf_costs_no_words(laid_out, expected):
    assert _page_markdown(laid_out, PageText(SENTENCE, [])) == expected


def test_spaces_come_back_after_punctuation_but_not_in_an_address():
    page = PageText("Wait, then see http://a.test/time\ntable", [])
    mended = _page_markdown("Wait,thensee http://a.test/timetable time table", page)
    assert mended == "Wait, then see http://a.test/timetable time table"


def test_the_language_of_prose_is_detected_and_figures_have_none():
    prose = 3 * (
        "Die Fähre verlässt den Hafen um zwölf Uhr, wenn das Wetter es erlaubt. Wer mitfahren möchte, kauft sich "
        "seine Karte am Schalter und wartet nicht auf der Brücke, sondern in der großen Halle. "
    )
    assert reading(docx(prose).replace(b"docProps/core", b"docProps/none")).metadata["language"] == "de"
    assert reading(b"5.1 3.5 1.4 0.2 setosa 6.3 virginica " * 60, "text/plain").metadata["language"] is None


def test_placeholders_and_control_characters_are_no_metadata():
    about = reading(pdf(line(SENTENCE), info=r'/Title(A "b" <c>\000)/Author(anonymous)/CreationDate(soon)')).metadata
    assert (about["title"], about["author"], about["published"]) == ('A "b" <c>', None, None)


@pytest.mark.parametrize("large_from", [10**9, 0])
def test_a_sheet_is_a_table_whether_it_is_small_or_large(monkeypatch, large_from):
    monkeypatch.setattr(office, "_LARGE_WORKBOOK", large_from)
    found = reading(workbook(["Fish", "Day", "Tons"], ["cod|eel", datetime.date(2024, 2, 1), 12], ["ray", None, 0.5]))
    assert found.markdown.endswith("| --- | --- | --- |\n| cod\\|eel | 2024-02-01 | 12 |\n| ray |  | 0.5 |")
    assert found.text.endswith("Fish Day Tons cod|eel 2024-02-01 12 ray 0.5")


def test_the_text_of_a_book_has_its_lists_and_tables_without_markup():
    found = reading(epub("<h1>Tides</h1><ul><li>hi<b>gh</b></li></ul><table><tr><td>a</td><td>b</td></tr></table>"))
    assert found.markdown.startswith("# Tide tables\n\n# Tides\n\n- hi**gh**\n")
    assert found.text == "Tide tables Tides high a b"


def test_selectors_apply_to_the_text_of_a_page_too():
    def text(**choice):
        page = b"<nav>Home</nav><p>One <i>two</i></p>"
        return reading(page, "text/html", wanted=Wanted(text=True, choice=Choice(**choice))).text

    assert (text(), text(select=("p",)), text(remove=("i",))) == ("Home One two", "One two", "Home One")


def test_a_damaged_page_costs_a_pdf_no_other():
    found = reading(pdf(line("Lost"), line(SENTENCE)).replace(b"Kids[7 0 R", b"Kids[0 0 R"))
    assert (found.markdown, found.text, found.problem) == (SENTENCE, SENTENCE, "partly_damaged")
    assert reading(pdf(line("Lost")).replace(b"Kids[7 0 R", b"Kids[0 0 R")).problem == "damaged"


@pytest.mark.parametrize("body", [pdf(PICTURE, info=ABOUT), docx("")], ids=["pdf", "docx"])
def test_a_document_is_not_converted_for_its_title(body):
    found = reading(body, wanted=Wanted(title=True))
    assert (found.metadata["title"], found.problem) == ("Tide tables", None) and reading(body).problem


def test_a_creation_time_of_zero_is_no_date():
    assert reading(fixture("tides.doc")).metadata["published"] is None


def edited(body, part, old, new):
    with zipfile.ZipFile(io.BytesIO(body)) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    return zipped(parts | {part: parts[part].replace(old, new)})


def test_raised_digits_do_not_run_into_their_number():
    word = '10</t></r><r><rPr><vertAlign val="superscript"/></rPr><t>-6'
    slide = '10</a:t></a:r><a:r><a:rPr baseline="30000"/><a:t>-6'
    look = '<style xmlns="urn:s" name="T1"><text-properties text-position="super 58%"/></style>'
    text = edited(odt(), "content.xml", SENTENCE, '10<text:span text:style-name="T1">-6</text:span>')
    bodies = [
        docx(word),
        edited(pptx(), "ppt/slides/slide1.xml", SENTENCE, slide),
        edited(text, "content.xml", "<office:body>", f"{look}<office:body>"),
        epub("<p>1<sup>st</sup> 10<sup>-6</sup></p>"),
    ]
    for found in map(reading, bodies):
        assert found.text.endswith("10⁻⁶") and found.markdown.endswith("10⁻⁶")
    assert "1st" in found.text


def test_a_table_in_the_middle_does_not_hide_the_language():
    prose = "Das Schiff fährt jeden Tag zur Insel, und die Besucher können sich dort die alte Kirche ansehen. " * 40
    assert reading(f"{prose}{'12 345 ' * 400}{prose}".encode(), "text/plain").metadata["language"] == "de"
