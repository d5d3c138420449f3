"""Tells a table of data from one that lays out a page, and puts its cells into columns."""

from typing import NamedTuple

from selectolax.lexbor import LexborNode

from tasks.extract.nodes import attribute, children, set_of

ROLES = set_of("table grid treegrid")
_CELL_ROLES = set_of("cell gridcell columnheader rowheader")
_WIDEST_SPAN, _LONGEST_REPEATED, _LONGEST_CELL = 50, 200, 1000
_MOST_SLOTS_PER_CELL = 12

Rows = list[list[LexborNode]]


class Grid(NamedTuple):
    header: list[str]
    body: list[list[str]]


def _role(node: LexborNode) -> str:
    return attribute(node, "role")


def _within(node: LexborNode, roles: frozenset[str], depth: int = 4) -> list[LexborNode]:
    found = []
    for child in children(node):
        found += [child] if _role(child) in roles else _within(child, roles, depth - 1) if depth else []
    return found


def rows_of(table: LexborNode) -> Rows:
    if table.tag != "table":
        rows = [_within(row, _CELL_ROLES) for row in _within(table, frozenset({"row"}))]
        is_all = sum(len(cell.text(strip=True)) for row in rows for cell in row) == len(table.text(strip=True))
        return rows if is_all else []
    groups = sorted(children(table), key=lambda group: {"thead": 0, "tfoot": 2}.get(group.tag or "", 1))
    return [children(row) for group in groups if group.tag != "caption" for row in children(group) if row.tag == "tr"]


def _is_heading(cell: LexborNode) -> bool:
    return cell.tag == "th" or _role(cell) == "columnheader"


def holds_data(table: LexborNode, rows: Rows) -> bool:
    """A cell in Markdown has one line, so a table with a longer code block does not count either."""
    if _role(table) in ("presentation", "none") or not rows:
        return False
    has_headings = any(map(_is_heading, rows[0])) or any(_is_heading(row[0]) for row in rows[1:3] if row)
    if max(map(len, rows)) < 2 and not (has_headings and len(rows) > 1):
        return False
    inner = [node for node in table.css("table, pre, h1, h2, h3, blockquote") if node.mem_id != table.mem_id]
    if any(node.tag == "pre" and ("\n" in node.text().strip() or len(rows) == 1) for node in inner):
        return False
    if has_headings and len(rows) > 1:
        return not any(node.tag == "h1" for node in inner)
    if any(node.tag != "pre" for node in inner) or (len(rows) == 1 and table.css_first("p, div, ul, ol, br")):
        return False
    return all(len(cell.text(strip=True)) < _LONGEST_CELL for row in rows for cell in row)


def _span(cell: LexborNode, name: str, most: int) -> int:
    value = (cell.attrs.get(name) or cell.attrs.get(f"aria-{name}") or "1").strip()
    if value == "1" or not value.isdecimal():
        return 1
    return min(int(value[:6]) or (most if name == "rowspan" else 1), most)


def _header_rows(rows: Rows, texts: list[list[str]]) -> int:
    count = 0
    for row, written in zip(rows[: min(4, len(rows) - 1)], texts, strict=False):
        filled = [cell for cell, text in zip(row, written, strict=True) if text]
        group = row[0].parent.parent if row and row[0].parent else None
        is_bold = (
            not count
            and len(filled) > 1
            and all(text.startswith("**") and text.endswith("**") for text in written if text)
        )
        is_named = all(map(_is_heading, filled)) and (len(filled) > 1 or len(row) > 1 or not count)
        if not (is_named or is_bold or (group is not None and group.tag == "thead")):
            break
        count += 1
    return count


def _spread(rows: Rows, texts: list[list[str]], headers: int) -> list[list[str]]:
    """A cell is repeated in each row that it spans, and a heading in each column, so that a row can be read alone."""
    slots: list[dict[int, str]] = [{} for _ in rows]
    used, room = set(), _MOST_SLOTS_PER_CELL * sum(map(len, rows)) + 500
    for at, (row, written) in enumerate(zip(rows, texts, strict=True)):
        column = 0
        for cell, text in zip(row, written, strict=True):
            while column in slots[at]:
                column += 1
            wide = _span(cell, "colspan", _WIDEST_SPAN)
            high = _span(cell, "rowspan", (headers if at < headers else len(rows)) - at)
            if (room := room - wide * high) < 0:
                return texts
            if wide * high > 1:
                repeated = text if len(text) <= _LONGEST_REPEATED else ""
                for below in slots[at : at + high]:
                    below.update(dict.fromkeys(range(column, column + wide), repeated if at < headers else ""))
                    below[column] = repeated
            slots[at][column] = text
            if text:
                used.add(column)
            column += wide
    if len(used) * len(rows) > _MOST_SLOTS_PER_CELL * sum(map(len, rows)) + 500:
        return texts
    columns = sorted(used)
    return [[row.get(column, "") for column in columns] for row in slots]


def arrange(rows: Rows, texts: list[list[str]]) -> Grid:
    """Markdown has one header row. So several are joined, and a table with none gets an empty one."""
    headers = _header_rows(rows, texts)
    spread = _spread(rows, texts, headers)
    header = [
        " ".join(dict.fromkeys(row[column] for row in spread[:headers] if column < len(row) and row[column]))
        for column in range(max(map(len, spread)))
    ]
    return Grid(header, [row for row in spread[headers:] if any(row)])
