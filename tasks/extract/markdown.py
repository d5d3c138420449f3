"""Writes a part of a page as Markdown or as plain text."""

from selectolax.lexbor import LexborHTMLParser, LexborNode

from tasks.extract.cleanup import remove

CODE_BLOCKS = "pre:not(pre *)"
_BLOCKS = "p, div, li, dt, dd, td, th, br, pre, h1, h2, h3, h4, h5, h6, section, blockquote, caption, figcaption"


def to_text(root: LexborNode | None) -> str:
    if root is None:
        return ""
    for block in root.css(_BLOCKS):
        block.insert_before(" ")
        block.insert_after(" ")
    return " ".join(root.text().replace("\0", "").split())


def _free_code_blocks(root: LexborNode) -> None:
    """A Markdown cell has one line. So a table with a code block becomes its cells in a row, less any line numbers."""
    for table in root.css("table:not(table *)"):
        if any("\n" in block.text().strip() for block in table.css(CODE_BLOCKS)):
            remove(table, "td", spare=lambda cell: not _is_gutter(cell))
            for cell in table.css("td, th, caption"):
                cell.insert_after(LexborHTMLParser("<p>").css("p")[0])
            for part in table.css("table, thead, tbody, tfoot, tr, td, th, caption"):  # it finds itself too
                part.unwrap(delete_empty=True)


def _is_gutter(cell: LexborNode) -> bool:
    numbers = cell.text().split()
    return len(numbers) > 1 and numbers == [str(number) for number in range(1, len(numbers) + 1)]


def to_markdown(root: LexborNode, url: str) -> str:
    from html_to_markdown import ConversionError, ConversionOptions, PreprocessingOptions, convert

    for block in root.css(CODE_BLOCKS):
        for line_break in block.css("br"):
            line_break.replace_with("\n")
        # A link or emphasis in a code block would become part of the code.
        for inline in block.css("a, b, i, em, strong, sub, sup"):
            inline.unwrap()
    _free_code_blocks(root)
    options = ConversionOptions(
        extract_metadata=False, base_url=url, compact_tables=True, preprocessing=PreprocessingOptions(enabled=False)
    )
    try:
        converted = convert(root.html or "", options)
    except ConversionError:
        return to_text(root)
    # The converter drops what is nested too deeply.
    is_cut = any("depth" in str(warning.kind).lower() for warning in converted.warnings)
    return to_text(root) if is_cut else (converted.content or "").strip()
