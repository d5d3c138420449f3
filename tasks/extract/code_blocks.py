"""Reads a code block's text and language out of a highlighter's markup."""

import re

from selectolax.lexbor import LexborNode

from tasks.extract.nodes import ancestors, attribute, classes_of, create, is_alone, set_of

# Editors and highlighters that use no `pre`: the class of the block, or of a line.
LISTINGS = set_of(
    "fragment CodeMirror-code cm-content react-code-lines view-lines ace_text-layer crayon-pre syntaxhighlighter "
    "blob-code"
)
_LINE_TAGS = set_of("div p li tr pre")
_LINE_CLASSES = set_of("line code-line token-line cm-line ec-line highlight-line")
_HAS_LINES = (
    f"br, sup, * > :is({', '.join(sorted(_LINE_TAGS - {'pre'}))}), pre pre, [class*=line], [data-line], [style*=select]"
)
_UNSELECTABLE = re.compile(r"user-select:\s*none|select-none")
_AROUND_CODE = re.compile(r"highlight|code|chroma|fragment|syntax|source", re.IGNORECASE)
_NAME = r"([A-Za-z][\w+#.-]{0,29})(?![^\s;])"
_OWN_LANGUAGE = re.compile(
    rf"(?<!\S)(?:(?:language-)+|lang[-:]|brush: ?|src-|(?:sourceCode|hljs|code|highlight) ){_NAME}"
)
_OUTER_LANGUAGE = re.compile(
    rf"(?<!\S)(?:language-|highlight-source-|highlight-text-|mw-highlight-lang-|highlight-|syntaxhighlighter +){_NAME}"
)
_NO_LANGUAGE = set_of(
    "default none text plain plaintext txt nohighlight undefined auto notranslate hljs highlight line-numbers "
    "literal-block nogutter numbersource en en-us de fr es"
)
_LINE_NUMBER = re.compile(r"\s*([0-9]{1,6})([\s:.|]*)")
_MARGIN = re.compile(r"padding|margin|width|href|line|\bln|no\b|\bnum\b|\bnr\b|gutter", re.IGNORECASE)
_MOST_DEPTH = 30


def wrap_listing(node: LexborNode) -> None:
    classes = attribute(node, "class").split()
    if "blob-code" in classes:
        node = next((one for one in ancestors(node, 3) if one.tag == "table"), node)
    elif {"fragment", "syntaxhighlighter"} & set(classes) and not node.css_first("div.line"):
        return
    if node.parent is not None and node.parent.tag != "pre" and node.tag not in ("pre", "body"):
        block = create(node, "pre", "")
        node.insert_before(block, move=True)
        block.insert_child(node, move=True)
        block.attrs["class"] = attribute(node, "class")


def is_line_number(node: LexborNode) -> bool:
    """Its class says so, but the same class may be on a whole code block, or on a verse's number."""
    if not "".join(node.text().split()).rstrip(":.|").isdigit() or node.tag == "code":
        return False
    if node.tag == "pre":
        return "lineno" in attribute(node, "class").split()
    return any(one.tag == "pre" or _AROUND_CODE.search(classes_of(one)) for one in ancestors(node, 5))


def is_gutter(cell: LexborNode) -> bool:
    """Whether a table's cell only counts the lines of the code in the next."""
    numbers = cell.text(separator=" ").split()
    if not numbers or not all(number.isdecimal() and len(number) < 8 for number in numbers):
        return False
    is_counting = all(int(number) == count for count, number in enumerate(numbers, int(numbers[0])))
    return is_counting and (len(numbers) > 1 or cell.css_first("pre") is not None)


def code_of(block: LexborNode) -> str:
    if block.css_first(_HAS_LINES):
        _read_lines(block, parts := ["\n"], 0)
        text = "".join(parts)
    else:
        text = block.text()
    lines = text.replace("\xa0", " ").replace("\u200b", "").replace("\r", "").rstrip().split("\n")
    lines = lines[next((at for at, line in enumerate(lines) if line.strip()), 0) :]
    return "\n".join(_without_numbers(block, lines) if lines[0].lstrip()[:1].isdecimal() else lines)


def _without_numbers(block: LexborNode, lines: list[str]) -> list[str]:
    """For any highlighter: each line starts with the next number, and the first is an element of its own."""
    first = next((node for node in block.traverse(include_text=True) if (node.text_content or "").strip()), block)
    found, holder = _LINE_NUMBER.fullmatch(first.text_content or ""), first.parent
    if not found or len(lines) < 2 or holder is None or holder.tag not in ("span", "a") or not is_alone(first):
        return lines
    if not _MARGIN.search(f"{holder.attributes}"):  # or it could be a number in the code
        return lines
    rest = []
    for number, line in enumerate(lines, int(found[1])):
        if not (line := line.lstrip()).startswith(str(number)):
            return lines
        rest.append(line.removeprefix(str(number)).removeprefix(found[2]))
    return rest if any(rest) else lines


def _read_lines(parent: LexborNode, parts: list[str], depth: int) -> None:
    """A line may end with a newline, with `br`, with its element, or with several of these."""
    follows_line = False
    for node in parent.iter(include_text=True):
        if (text := node.text_content) is not None:
            following = node.next
            if text.isspace() and (parent.tag == "tr" or (following is not None and following.tag in _LINE_TAGS)):
                continue
            if text := text.removeprefix("\n") if follows_line else text:
                parts.append(text)
            follows_line = False
        elif node.tag == "br":
            parts += [] if follows_line else ["\n"]
            follows_line = False
        elif node.is_element_node:
            attributes = node.attributes
            classes = attributes.get("class") or ""
            if _UNSELECTABLE.search(f"{classes} {attributes.get('style')}") and node.text().strip().isdigit():
                continue
            parts += ["^"] if node.tag == "sup" and node.text().isalnum() else []
            is_line = node.tag in _LINE_TAGS or "data-line" in attributes or _LINE_CLASSES & set(classes.split())
            if is_line and not parts[-1].endswith("\n"):
                parts.append("\n")
            count = len(parts)
            if depth < _MOST_DEPTH:
                _read_lines(node, parts, depth + 1)
            else:
                parts.append(node.text())
            is_blank = len(parts) == count and ("line" in classes or "data-line" in attributes or node.tag != "div")
            if follows_line := bool(is_line):
                parts += ["\n"] if is_blank or not parts[-1].endswith("\n") else []


def language_of(block: LexborNode) -> str:
    own = [one for one in (block.css_first("code"), block) if one is not None]
    names = [attribute(one, name) for one in own for name in ("data-language", "data-lang", "lang")]
    names += [name for one in own for name in _OWN_LANGUAGE.findall(attribute(one, "class"))]
    is_highlighted = False
    for distance, node in enumerate((block, *ancestors(block, 8))):
        classes = classes_of(node)
        is_highlighted = is_highlighted or "highlight" in classes.split() or "highlighter" in classes
        if node.tag != "body" and (is_highlighted or (distance < 3 and "highlight-" not in classes)):
            names += [*_OUTER_LANGUAGE.findall(classes), attribute(node, "data-language"), attribute(node, "data-lang")]
            names += _OWN_LANGUAGE.findall(classes) if node.tag == "figure" else []
        elif "notranslate" in classes or "mw-highlight" in classes:
            names += _OUTER_LANGUAGE.findall(classes)
    return next((name.lower() for name in names if re.fullmatch(_NAME, name) and name.lower() not in _NO_LANGUAGE), "")
