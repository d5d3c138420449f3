"""Makes a page's tree hold what a reader can see or unfold, and nothing else."""

from collections.abc import Callable

from selectolax.lexbor import LexborHTMLParser, LexborNode

INVISIBLE = "script, style, template, noscript"
_NEVER_CONTENT = (
    f"{INVISIBLE}, svg, button, select, dialog, a.headerlink, a.hash-link, .linenos,"
    "[hidden]:not([role=tabpanel], [role=region], [hidden=until-found])"
)
_ACCORDION_BUTTONS = ":is(h1, h2, h3, h4, h5, h6, dt, summary, [role=heading]) > button"


def remove(root: LexborNode, selector: str, *, spare: Callable[[LexborNode], object] = lambda _: False) -> None:
    # Innermost first, so that no node is touched after its ancestor is freed.
    for node in reversed(list({node.mem_id: node for node in root.css(selector)}.values())):
        if node.mem_id != root.mem_id and not spare(node):
            node.decompose(recursive=False)


def _open_accordions(body: LexborNode) -> None:
    """A question in a button, and its hidden answer, are content."""
    for button in body.css(_ACCORDION_BUTTONS):
        answer = button.parent and button.parent.next
        while answer and not answer.is_element_node:
            answer = answer.next
        if answer and "hidden" in answer.attrs:
            del answer.attrs["hidden"]
        if "aria-expanded" in button.attrs or not (button.prev or button.next):
            button.unwrap()


def tidy(tree: LexborHTMLParser) -> None:
    if (body := tree.body) is not None:
        _open_accordions(body)
        remove(body, _NEVER_CONTENT)
