"""The language of a page, as a BCP 47 tag."""

import itertools
import re

from selectolax.lexbor import LexborHTMLParser

from tasks.extract.declared import Declared, one_line

_TAG = re.compile(r"([a-z]{2,3})(?:-([a-z]{4}))?(?:-([a-z]{2}|\d{3}))?(?:[-.@][a-z0-9.@-]*)?", re.ASCII)
_UNKNOWN = frozenset({"und", "mul", "zxx", "mis", "xx"})
# Withdrawn codes, and common ones of three letters for languages that have one of two.
_ALIASES = {"iw": "he", "in": "id", "ji": "yi", "eng": "en", "deu": "de", "ger": "de", "fra": "fr", "spa": "es"}
# Armenian, the scripts of South Asia, Georgian, Ethiopic and others for which the detector has no language.
_OTHER_SCRIPTS = re.compile("[\u0530-\u058f\u0780-\u0dff\u0e80-\u1cff]{3}")
_LEAST_TEXT, _MOST_TEXT = 200, 2000


def language_tag(text: str | None) -> str | None:
    """`en-US` for `EN_us`. Of a list, the first counts."""
    found = _TAG.fullmatch(re.split("[,;]", (text or "")[:100])[0].strip().lower().replace("_", "-"))
    if found is None or found[1] in _UNKNOWN:
        return None
    language, script, region = found.groups("")
    return "-".join(filter(None, (_ALIASES.get(language, language), script.title(), region.upper())))


def read_language(tree: LexborHTMLParser, declared: Declared, header: str | None, guesses: bool = True) -> str | None:
    """The header comes late, since servers often send one for a whole site."""
    stated = itertools.chain(
        (node.attrs.get(name) for node in (tree.root, tree.body) if node is not None for name in ("lang", "xml:lang")),
        declared.meta("content-language", "language", "dc.language", "dcterms.language", "citation_language"),
        declared.meta("og:locale"),
        declared.stated(declared.works[:1] + declared.pages[:1], "inLanguage"),
        [header],
    )
    return next(filter(None, map(language_tag, stated)), None) or (_detected(tree) if guesses else None)


def _detected(tree: LexborHTMLParser) -> str | None:
    prose = ""
    for paragraph in tree.tags("p")[:100]:
        if len(prose) < _MOST_TEXT and len(text := one_line(paragraph.text())) >= 40:
            prose += f"{text} "
    return detect_language(prose)


def detect_language(prose: str) -> str | None:
    """The detector always names a language, so both halves of the prose have to give the same."""
    if len(prose.encode()) < _LEAST_TEXT or _OTHER_SCRIPTS.search(prose):
        return None
    import chardet

    middle = min(len(prose), _MOST_TEXT) // 2
    first, second = (chardet.detect(half.encode())["language"] for half in (prose[:middle], prose[middle:_MOST_TEXT]))
    return language_tag(first) if first == second else None
