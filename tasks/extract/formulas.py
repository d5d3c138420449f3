"""Turns each formula into one `math` element that holds its TeX, between dollar signs."""

import re
import unicodedata

from selectolax.lexbor import LexborNode

from tasks.extract.nodes import ancestors, attribute, children, create, drop, neighbour, set_of, words

# What KaTeX, MathJax and MediaWiki put around a formula's source and its picture.
_WRAPPERS = set_of(
    "katex katex-display mwe-math-element MathJax MathJax_CHTML MathJax_SVG MathJax_Display MathJax_SVG_Display "
    "MJXc-display MathJax_Preview MathJax_MathML"
)
CLASSES = frozenset({"math", "arithmatex", "latex", "tex", "math-container", "mathjax", "ql-formula"})
_DELIMITED = re.compile(r"\\\((.*)\\\)|\\\[(.*)\\\]|\$\$(.*)\$\$|\$([^$]*)\$|(\\begin\{.*\})", re.DOTALL)
_IN_PROSE = re.compile(
    r"\\\(((?:[^\\]|\\[^()])++)\\\)|\\\[((?:[^\\]|\\[^\[\]])++)\\\]|\$\$([^$]++)\$\$"
    r"|\$(?=[^$]*[\\^_])(?! )([^$]++)(?<! )\$(?![0-9])"
)
_LITERAL = set_of("pre code kbd samp tt textarea math script style")
_STYLED = re.compile(r"\{\\(?:display|text)style (.*)\}")
_COMMENT = re.compile(r"(?<!\\)%[^\n%]*\n")
_SPECIAL = re.compile(r"[{}%#$&_]")
_MOST_DEPTH = 40
_FORMS = {
    "mfrac": (2, r"\frac{{{0}}}{{{1}}}"),
    "mroot": (2, r"\sqrt[{1}]{{{0}}}"),
    "mover": (2, r"\overset{{{1}}}{{{0}}}"),
}
_SCRIPTS = {"msup": "^", "msub": "_", "munder": "_", "msubsup": "_^", "munderover": "_^"}


def _formula(node: LexborNode, tex: str, is_block: bool) -> LexborNode:
    tex = " ".join(_COMMENT.sub(" ", tex).split())
    if styled := _STYLED.fullmatch(tex):
        tex = styled[1].strip()
    fence = "$$" if is_block else "$"
    formula = create(node, "math", f"{fence}{tex}{fence}" if tex else "")
    formula.attrs["data-tex"] = ""
    return formula


def _put(node: LexborNode, tex: str, is_block: bool) -> None:
    node.replace_with(_formula(node, tex, is_block), move=True)


def _is_wrapper(node: LexborNode) -> bool:
    return node.tag == "mjx-container" or not _WRAPPERS.isdisjoint(attribute(node, "class").split())


def from_script(script: LexborNode) -> None:
    """MathJax 2 keeps the source in a script, and draws before it."""
    while (drawn := neighbour(script, before=True)) is not None and _is_wrapper(drawn):
        drop(drawn)
    _put(script, script.text(), "mode=display" in attribute(script, "type"))


def from_mathml(math: LexborNode) -> None:
    if "data-tex" in math.attrs:
        return
    source = math.css_first("annotation[encoding*=tex i]:not([encoding^=text i])")
    tex = source.text() if source else attribute(math, "alttext") or attribute(math, "data-latex") or _tex(math, 0)
    whole = [math, *filter(_is_wrapper, ancestors(math, 4))][-1]
    _put(whole, tex, attribute(math, "display") == "block" or "katex-display" in attribute(whole, "class"))


def from_mathjax(container: LexborNode) -> None:
    """Without MathML for screen readers, MathJax 3 draws with empty elements, which name their characters."""
    if container.css_first("math"):
        return
    source = container.css_first("[data-latex]")
    tex = attribute(source, "data-latex") if source else _tex(container, 0)
    _put(container, tex, attribute(container, "display") in ("true", "block"))


def from_class(node: LexborNode) -> None:
    """TeX that a script has yet to draw, or a picture of it."""
    if node.tag == "img":
        if alt := attribute(node, "alt"):
            _put(node, alt.strip("$"), False)
    elif node.css_first("math, code, pre, p"):
        return
    elif (picture := node.css_first("img[alt]")) and not node.text(strip=True):
        _put(picture, attribute(picture, "alt"), node.tag == "div")
    else:
        for text in list(node.iter(include_text=True)):  # an equation's number may be beside it
            found = _DELIMITED.fullmatch((text.text_content or "").strip())
            if found and (group := found.lastindex) and "\\)" not in found[group]:
                _put(text, found[group], group in (2, 3, 5))


def from_prose(body: LexborNode) -> None:
    """For a page whose script would look for TeX in all its text."""
    for node in list(body.traverse(include_text=True)):
        text = node.text_content or ""
        if ("\\" in text or "$" in text) and not any(one.tag in _LITERAL for one in ancestors(node, 4)):
            at = 0
            for found in _IN_PROSE.finditer(text):
                node.insert_before(text[at : found.start()])
                node.insert_before(_formula(node, found[found.lastindex or 0], found.lastindex in (2, 3)), move=True)
                at = found.end()
            if at:
                node.replace_with(text[at:])


def _group(tex: str) -> str:
    return tex if len(tex) == 1 else f"{{{tex}}}"


def _glyph(node: LexborNode) -> str:
    code = re.search(r"(?:^|mjx-c)([0-9A-F]{2,5})\b", attribute(node, "data-c") or attribute(node, "class"))
    character = chr(int(code[1], 16)) if code else ""
    return unicodedata.normalize("NFKC", character) if character.isprintable() else ""


def _tex(node: LexborNode, depth: int) -> str:
    """From MathML, or from MathJax's drawing of it."""
    tag = (attribute(node, "data-mml-node") or node.tag or "").removeprefix("mjx-")
    if tag in ("annotation", "annotation-xml", "mphantom", "defs"):
        return ""
    if tag == "mspace":
        return r"\ "
    if tag in ("c", "use", "path") and not node.text():
        return _glyph(node)
    if depth > _MOST_DEPTH or not (inner := children(node)):
        text = _SPECIAL.sub(r"\\\g<0>", words(node).strip("\u2061\u2062\u2063"))
        return rf"\text{{{text}}}" if tag in ("mtext", "mi") and len(text) > 1 and text[0] != "\\" else text
    parts = [_tex(child, depth + 1) for child in inner]
    if tag in ("frac", "mfrac") and len(terms := [part for part in parts if part]) == 2:
        tag, parts = "mfrac", terms
    if tag in _FORMS and len(parts) == _FORMS[tag][0]:
        return _FORMS[tag][1].format(*parts)
    if tag in _SCRIPTS and len(parts) == len(_SCRIPTS[tag]) + 1:
        base = parts[0] if parts[0].isalnum() or parts[0].endswith(")") else _group(parts[0])
        return base + "".join(sign + _group(part) for sign, part in zip(_SCRIPTS[tag], parts[1:], strict=True))
    if tag == "msqrt":
        return rf"\sqrt{{{''.join(parts).replace('√', '')}}}"
    if tag == "mfenced":
        return f"{node.attrs.get('open', '(') or ''}{', '.join(parts)}{node.attrs.get('close', ')') or ''}"
    if tag == "mtable":
        return r"\begin{matrix} " + r" \\ ".join(parts) + r" \end{matrix}"
    return (" & " if tag == "mtr" else " " if tag in ("mmultiscripts", "script") else "").join(parts)
