"""Makes a page's tree hold what a reader can see or unfold, and nothing else."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import compress

from selectolax.lexbor import LexborHTMLParser, LexborNode

from tasks.extract import code_blocks, formulas, images, panels, popups
from tasks.extract.assembly import assemble
from tasks.extract.markup import parse
from tasks.extract.nodes import (
    CELLS,
    HEADINGS,
    attribute,
    children,
    classes_of,
    drop,
    filled_by,
    is_alone,
    neighbour,
    neighbours,
    words,
)
from tasks.extract.popups import is_hinted
from tasks.extract.text import is_permalink

_CLASSES = {
    "hidden": "hidden hide d-none is-hidden u-hidden display-none invisible ng-hide w-condition-invisible",
    "narrow": "sm:hidden md:hidden lg:hidden d-sm-none d-md-none d-lg-none",
    "spoken": "sr-only visually-hidden visuallyhidden screen-reader-text screen-reader-only screenreader-only "
    "u-visually-hidden govuk-visually-hidden element-invisible show-for-sr a-offscreen offscreen assistive-text "
    "is-sr-only usa-sr-only hidden-visually",
    "icon": "material-icons material-icons-outlined material-icons-round material-icons-sharp material-icons-two-tone "
    "material-symbols-outlined material-symbols-rounded material-symbols-sharp google-symbols mat-icon",
    "permalink": "headerlink hash-link anchor anchorjs-link header-anchor heading-anchor anchor-link permalink",
    "ornament": "mw-editsection copybtn copy-button copy-btn line-numbers-rows linenodiv hljs-ln-numbers blob-num "
    "CodeMirror-gutters CodeMirror-gutter-wrapper CodeMirror-linenumber CodeMirror-measure cm-gutters rouge-gutter "
    "react-syntax-highlighter-line-number react-line-numbers ace_gutter crayon-nums ttc",
    "number": "linenos lineno ln lnt line-number linenumber line-num line-no linenum line-numbers gutter lnr gl",
    "dialog": "modal modal-dialog modal-overlay modal-wrapper mfp-hide reveal-modal pum-overlay ui-dialog",
    "tab links": "nav-tabs nav-pills ui-tabs-nav wc-tabs",
    "tabs": "tabbed-labels",
    "formula": " ".join(formulas.CLASSES),
    "listing": " ".join(code_blocks.LISTINGS),
    "banner": " ".join(popups.VENDORS),
}
_KINDS = {name: kind for kind, names in _CLASSES.items() for name in names.split()}
_NAMES = frozenset(_KINDS)
_HIDING_STYLE = re.compile(
    r"(?<![\w-])(?:display\s*:\s*none|visibility\s*:\s*hidden|left\s*:\s*-999+px|clip\s*:\s*rect\([01])", re.IGNORECASE
)
_SHOWN_WHEN_WIDE = re.compile(r"(?:(?:sm|md|lg|xl)[:-]|\]:)(?:block|flex|grid|inline|table|contents|visible|not-sr)")
_ASKS_FOR_SCRIPTS = re.compile(r"java ?script|\bjs\b|\bscript(?:s|ing)\b|browser (?:does|is)", re.IGNORECASE)
_DRAWS_TEX = re.compile(r"[mM]ath[jJ]ax|katex")
_MOVES_NODES = re.compile(r"replaceWith|replaceChild|appendChild|insertBefore|\.append\(")
_ICON_GLYPH = re.compile(r"[\ue000-\uf8ff]+")
_LONGEST_NOTICE, _MOST_COMPARED, _LONGEST_MOVING_SCRIPT = 400, 50, 1000


def remove(root: LexborNode, selector: str, *, spare: Callable[[LexborNode], object] = lambda _: False) -> None:
    # Innermost first, so that no node is touched after its ancestor is freed.
    for node in reversed(list({node.mem_id: node for node in root.css(selector)}.values())):
        if node.mem_id != root.mem_id and not spare(node):
            drop(node)


def tidy(tree: LexborHTMLParser, *, whole: bool = False, keep: Iterable[LexborNode] = ()) -> None:
    """With `whole`, open dialogs, all buttons and the words in drawings stay. Those in `keep` stay even if hidden."""
    assemble(tree)
    if (body := tree.body) is not None:
        _Page(tree, body, keep).tidy(whole)


def excerpt(nodes: Iterable[LexborNode]) -> LexborNode | None:
    """A tidy body with a copy of each element, which stays even if it is hidden."""
    tree, copies = parse("<body>"), []
    if (body := tree.body) is not None:
        for node in nodes:
            holder = tree.create_node("div")
            holder.insert_child(node)
            body.insert_child(holder, move=True)
            copies += children(holder)
        tidy(tree, whole=True, keep=copies)
    return body


def _kinds(classes: str) -> set[str]:
    kinds = {_KINDS[name] for name in classes.split() if name in _KINDS}
    if _SHOWN_WHEN_WIDE.search(classes):
        kinds -= {"hidden", "narrow", "spoken"}
    return kinds | {"hinted"} if is_hinted(classes) else kinds


def _length(node: LexborNode) -> int:
    return len(node.text(strip=True))


def _is_long_prose(node: LexborNode) -> bool:
    """A class only hints that it is hidden, and a script often takes the class away."""
    length = _length(node)
    return length > _LONGEST_NOTICE and 4 * sum(map(_length, node.css("a, label, select, button"))) < length


def _show(node: LexborNode) -> None:
    if "hidden" in node.attrs:
        del node.attrs["hidden"]
    if style := node.attrs.get("style"):
        node.attrs["style"] = _HIDING_STYLE.sub("", style)


class _Page:
    """A selector costs a walk of the tree. So classes, ids and roles are each read in one pass, and sorted by kind."""

    def __init__(self, tree: LexborHTMLParser, body: LexborNode, keep: Iterable[LexborNode]) -> None:
        self.tree, self.body, self.kept = tree, body, {body.mem_id}
        self.found: dict[str, list[LexborNode]] = defaultdict(list)
        self.scripts = tree.tags("script")
        self.by_id: dict[str, LexborNode] = {}
        self.kept.update(node.mem_id for node in keep)

    def tidy(self, whole: bool) -> None:
        self._read_formulas()
        self._drop_sources(whole)
        self._sort()
        for node in self.found["formula"]:
            formulas.from_class(node)
        if any(_DRAWS_TEX.search(attribute(script, "src")) for script in self.scripts):
            formulas.from_prose(self.body)
        self._drop_ornaments()
        if not whole:
            self._drop_dialogs()
        self._drop_hidden()
        for image in self.tree.tags("amp-img"):
            images.from_amp(image)
        for image in self.tree.tags("img"):
            images.load(image)
        self._open_noscripts()
        self._drop_repeats()
        links = [link for row in self.found["tab links"] for link in row.css(":is(a, button):not(a[href*='/'])")]
        panels.label_tabs(self.found["tab"] + links, self.found["tabpanel"], self.by_id)
        for row in self.found["tabs"]:
            panels.label_in_order(row, [child for child in children(row) if child.tag == "label"])
        if not whole:
            self._drop_controls()

    def _drop(self, node: LexborNode) -> None:
        if node.mem_id not in self.kept:
            drop(node)

    def _read_formulas(self) -> None:
        for script in self.scripts:
            if attribute(script, "type").startswith("math/tex"):
                formulas.from_script(script)
            else:
                drop(script)
        for container in self.tree.tags("mjx-container"):
            formulas.from_mathjax(container)
        for math in self.tree.tags("math"):
            formulas.from_mathml(math)

    def _drop_sources(self, whole: bool) -> None:
        for node in self.body.css("style, title, svg"):
            if node.tag == "svg":
                self._drop_icon(node, whole)
            elif node.tag == "style" or node.mem_id not in self.kept:
                drop(node)

    def _drop_icon(self, icon: LexborNode, whole: bool) -> None:
        label = attribute(icon, "aria-label") or (icon.text(strip=True) if icon.first_child else "")
        if label and filled_by(icon, CELLS):
            icon.replace_with(label)
        elif whole and label and (texts := icon.css("text:not(defs *, symbol *), foreignObject")):
            icon.replace_with(f" {' '.join(text.text(separator=' ') for text in texts)} ")
        else:
            self._drop(icon)

    def _sort(self) -> None:
        found, nodes = self.found, self.body.css("[class]")
        values = [node.attrs["class"] or "" for node in nodes]
        kinds = {one: _kinds(one) for one in set(values) if not _NAMES.isdisjoint(one.split()) or is_hinted(one)}
        for node, value in compress(zip(nodes, values, strict=True), map(kinds.__contains__, values)):
            for kind in kinds[value]:
                found[kind].append(node)
        for node in self.body.css("[id]"):
            self.by_id.setdefault(name := node.id or "", node)
            if name in popups.VENDORS or name.startswith("sp_message_container"):
                found["banner"].append(node)
            elif is_hinted(name):
                found["hinted"].append(node)
        for node in self.body.css("[style]"):
            style = attribute(node, "style").lower()
            may_hide = "none" in style or "hidden" in style or "-999" in style or "clip" in style
            if may_hide and _HIDING_STYLE.search(style):
                found["unshown"].append(node)
            elif "fixed" in style and "position:fixed" in style.replace(" ", ""):
                found["fixed"].append(node)
        for node in self.body.css("[role]"):
            if (role := node.attrs["role"]) in ("dialog", "alertdialog", "tab", "tabpanel", "button", "tooltip"):
                found[role.removeprefix("alert")].append(node)

    def _open_noscripts(self) -> None:
        """No script has run, so what stands in for one is content. A plea to turn scripts on is not."""
        with_text = []
        for noscript in self.tree.tags("noscript"):
            text, image = words(noscript), noscript.css_first("img")
            if text.startswith("<"):  # a browser saved the page, with this markup as text
                self._drop(noscript)
            elif text and (len(text) > _LONGEST_NOTICE or not _ASKS_FOR_SCRIPTS.search(text)):
                with_text.append((noscript, text))
            elif image is not None and not text and images.is_picture(image):
                images.drop_lazy_twin(noscript, image)
            else:
                self._drop(noscript)
        if with_text and len(with_text) <= _MOST_COMPARED:
            page = words(self.body)
            for noscript, text in with_text:
                if len(text) > _MOST_COMPARED and page.count(text[:_LONGEST_NOTICE]) > 1:
                    self._drop(noscript)  # the page was rendered

    def _drop_ornaments(self) -> None:
        for node in self.found["ornament"]:
            self._drop(node)
        for node in self.found["icon"] + self.tree.tags("mat-icon"):
            if node.text(strip=True).replace("_", "").isalnum() and not filled_by(node, CELLS):
                self._drop(node)
        for node in self.found["permalink"]:
            is_in_heading = node.parent is not None and node.parent.tag in HEADINGS
            is_beside_heading = is_in_heading and not is_alone(node) and "link" in node.text().lower()
            if node.tag == "a" and "#" in attribute(node, "href") and (is_beside_heading or is_permalink(node)):
                for child in node.iter(include_text=True):  # the link stays, since its id may be the heading's anchor
                    drop(child)
        for node in self.found["number"]:
            if code_blocks.is_line_number(node):
                self._drop(node)
        for node in self.found["listing"]:
            code_blocks.wrap_listing(node)

    @cached_property
    def _text(self) -> str:
        return self.body.text(strip=True)

    @cached_property
    def _titles(self) -> int:
        return len(self.body.css("h1"))

    @cached_property
    def _opened(self) -> set[str]:
        """The ids that controls point at."""
        controls = self.body.css(panels.CONTROLS)
        return {name for one in controls if "aria-haspopup" not in one.attrs for name in panels.targets(one)}

    def _is_panel(self, node: LexborNode) -> bool:
        return panels.is_panel(node, lambda name: name in self._opened)

    @cached_property
    def _moved(self) -> set[str]:
        """The names in the short scripts that move elements."""
        texts = (text for script in self.scripts if len(text := script.text()) < _LONGEST_MOVING_SCRIPT)
        return {name for text in texts if _MOVES_NODES.search(text) for name in re.findall(r"[\w:-]+", text)}

    def _is_streamed(self, node: LexborNode) -> bool:
        """A server may send a part late, hidden at the page's end, with a script that moves it into place."""
        is_last = node.id is not None and node.parent is not None and node.parent.tag == "body"
        return is_last and ((node.id or "").startswith("S:") or node.id in self._moved)

    def _is_page(self, node: LexborNode, *, may_be_long: bool = False) -> bool:
        """Many a page hides all its content until a script has run, or shows it in a dialog."""
        inside = _length(node)
        if inside < 20 or 4 * inside < len(self._text):
            return False
        outside = len(self._text) - inside
        if outside < min(inside, 40) or node.css_first("main, [role=main]"):
            return True
        is_titled = 0 < self._titles == len(node.css("h1"))
        return (is_titled and inside > outside) or (not may_be_long and inside > max(4 * outside, 1000))

    def _drop_dialogs(self) -> None:
        dialogs = self.found["dialog"] + self.found["banner"] + self.tree.tags("dialog")
        dialogs += [
            node for node in self.found["hinted"] if popups.is_named_banner(node) or popups.is_named_popup(node)
        ]
        dialogs += filter(popups.is_floating_notice, self.found["fixed"])
        if "ookie" in self._text:
            controls = (
                self.tree.tags("button")
                + self.found["button"]
                + self.body.css("a:not([href*='/']), input[type=button]")
            )
            dialogs += popups.banners_around(controls)
            dialogs += filter(popups.is_named_banner, self.body.css("[aria-label*=ookie]"))
        for node in dialogs:
            if node.tag not in ("span", "em", "i", "b") and not self._is_page(node, may_be_long=True):
                self._drop(node)
        for node in self.found["tooltip"]:
            self._drop(node)

    def _drop_hidden(self) -> None:
        closed = [node for node in self.tree.tags("dialog") if "open" not in node.attrs]
        classed = self.found["narrow"] + [node for node in self.found["hidden"] if not _is_long_prose(node)]
        for node in classed + self.body.css("[hidden], [popover]") + self.found["unshown"] + closed:
            if not node.text(strip=True):
                if not ("data-src" in node.attrs or (node.css_first("img") and self._is_panel(node))):
                    self._drop(node)
            elif self._is_panel(node) or self._is_streamed(node) or self._is_page(node) or node.mem_id in self.kept:
                _show(node)
                if (label := neighbour(node, before=True)) is not None and label.tag == "button":
                    self.kept.update([] if panels.is_command(label) else [label.mem_id])
            else:
                self._drop(node)

    def _drop_repeats(self) -> None:
        """Pages often say a thing twice: once for the eye, and once for screen readers."""
        for node in self.found["spoken"]:
            if not (length := _length(node)) or node.tag in ("h1", "table", "caption") or filled_by(node, CELLS):
                continue
            seen = [one for one in neighbours(node) if attribute(one, "aria-hidden") == "true"]
            if twin := next((one for one in seen if 1 < _length(one) <= 2 * length), None):
                self._drop(twin)
            elif not filled_by(node, HEADINGS):
                self._drop(node)
        for node in self.body.css("[aria-hidden=true]"):
            if not (text := node.text(strip=True)) or filled_by(node, CELLS):
                continue
            is_icon = _ICON_GLYPH.fullmatch(text) or (text.islower() and " " not in text and "icon" in classes_of(node))
            if is_icon or (len(text) > 1 and any(other.text(strip=True) == text for other in neighbours(node))):
                self._drop(node)

    def _drop_controls(self) -> None:
        for button in self.tree.tags("button"):
            if not panels.holds_content(button):
                self._drop(button)
        for control in self.found["button"]:
            if panels.is_command(control) and not panels.holds_content(control):
                self._drop(control)
        for field in self.tree.tags("select"):
            option = field.css_first("option[selected]") or field.css_first("option")
            if option is not None and filled_by(field, CELLS):
                field.replace_with(option.text())
            else:
                self._drop(field)
