"""Fits the model: first the weights of tokens, and then the trees, which have their sums as features."""

import bisect
import operator
import random
import tempfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
from catboost import CatBoostClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from tasks.extract.blocks import Box, Layout, prune, running, split
from tasks.extract.content import head_of, layout_of
from tasks.extract.features import Features, Head, Lexicon, name_tokens, word_tokens
from tasks.extract.markup import parse_shallow
from training import labels
from training.pages import Page

_FOLDS = 4
_LEAST_SITES = 8  # that use a token, so that none stands for one site
_LEAST_WEIGHT = 0.03
_TREES, _DEPTH = 160, 6

Tokens = Callable[[Layout], list[Counter[str]]]


class Example(NamedTuple):
    site: str
    layout: Layout
    head: Head
    shares: list[float]  # of each block's words that are content
    weights: list[float]

    @property
    def fold(self) -> int:
        return zlib.crc32(self.site.encode()) // 5 % _FOLDS


def _example(page: Page, layout: Layout, head: Head) -> Example:
    texts = [block.text for block in layout.blocks]
    shares, lengths = labels.shares(texts, page.content), [len(labels.words(text)) for text in texts]
    total = sum(map(operator.mul, shares, lengths))
    # Each page counts the same in the score, so a word weighs more on a short page.
    return Example(page.site, layout, head, shares, [min(100 * (n + 2) / (total + 150), 15) for n in lengths])


def examples_of(page: Page) -> Iterator[Example]:
    """The page and, for half of the articles, a copy that is cut short. The labelled ones are long, but news is not."""
    if not (layout := layout_of(tree := parse_shallow(page.html))).blocks:
        return
    yield (whole := _example(page, layout, head_of(tree)))
    draw = random.Random(page.id)
    sizes = running(block.size * share for block, share in zip(layout.blocks, whole.shares, strict=True))
    if page.type == "article" and draw.random() < 0.5 and sizes[-1] > (length := 400 * 8 ** draw.random()):
        start, end = bisect.bisect_left(sizes, length), sizes.index(sizes[-1])
        prune(copy := layout_of(parse_shallow(page.html)), [not start <= n < end for n in range(len(layout.blocks))])
        yield _example(page, split(copy.boxes[0].node), whole.head)


def _names(layout: Layout) -> list[Counter[str]]:
    def tokens(names: str) -> Counter[str]:
        return Counter(token for name in names.split() for token in name_tokens(name))

    inherited: dict[Box | None, Counter[str]] = {None: Counter()}
    for box in layout.boxes:
        inherited[box] = inherited[box.parent] + tokens(box.name)
    return [inherited[block.box] + tokens(block.name) for block in layout.blocks]


def _words(layout: Layout) -> list[Counter[str]]:
    return [Counter(word_tokens(block.text)) for block in layout.blocks]


def _token_weights(examples: Sequence[Example], tokens_of: Tokens, looseness: float) -> list[dict[str, float]]:
    """For each fold those that were fitted without it, and last those of all."""
    pages, sites = [tokens_of(example.layout) for example in examples], defaultdict(set)
    for example, rows in zip(examples, pages, strict=True):
        for token in set().union(*rows):
            sites[token].add(example.site)
    vocabulary = DictVectorizer()
    table = vocabulary.fit_transform(
        {token: n for token, n in row.items() if len(sites[token]) >= _LEAST_SITES} for rows in pages for row in rows
    )
    folds = np.concatenate([[example.fold] * len(example.shares) for example in examples])
    is_content = np.concatenate([example.shares for example in examples]) > 0.5
    weights = np.sqrt(np.concatenate([example.weights for example in examples]))
    fitted = []
    for rows in (folds != fold for fold in range(_FOLDS + 1)):
        regression = LogisticRegression(C=looseness, max_iter=80).fit(table[rows], is_content[rows], weights[rows])
        pairs = zip(vocabulary.feature_names_, regression.coef_[0].tolist(), strict=True)
        fitted.append({token: round(weight, 2) for token, weight in pairs if abs(weight) >= _LEAST_WEIGHT})
    return fitted


def _rows(example: Example, lexicon: Lexicon) -> Any:
    columns = Features(example.layout, example.head, lexicon).columns
    return np.frombuffer(b"".join(columns), np.uint8).reshape(len(columns), -1).T


def _exported(model: CatBoostClassifier) -> dict[str, Any]:
    """Each leaf becomes a byte, on one scale for all trees."""
    with tempfile.TemporaryDirectory() as folder:
        model.save_model(file := f"{folder}/model.json", format="json")
        trees = orjson.loads(Path(file).read_bytes())["oblivious_trees"]
    scale = max(max(tree["leaf_values"]) - min(tree["leaf_values"]) for tree in trees) / 255
    exported, bias = [], model.get_scale_and_bias()[1]
    for tree in trees:
        bias += (lowest := min(tree["leaf_values"]))
        splits = [(split["float_feature_index"], int(split["border"])) for split in reversed(tree["splits"])]
        exported.append((splits, bytes(round((leaf - lowest) / scale) for leaf in tree["leaf_values"]).hex()))
    return {"scale": scale, "bias": bias, "trees": exported}


def fit(examples: Sequence[Example]) -> bytes:
    """The model, as JSON."""
    lexicons = list(map(Lexicon, _token_weights(examples, _names, 0.02), _token_weights(examples, _words, 0.2)))
    # The trees must learn how far to trust the tokens on a site that these were not fitted to. And most pages are in
    # English, so some are shown with no known word, as a page in another language would be.
    unknown = [Lexicon(lexicon.names, {}) for lexicon in lexicons]
    rows = [_rows(example, (lexicons if n % 6 else unknown)[example.fold]) for n, example in enumerate(examples)]
    model = CatBoostClassifier(
        iterations=_TREES,
        depth=_DEPTH,
        learning_rate=0.14,
        loss_function="CrossEntropy",
        border_count=16,
        l2_leaf_reg=20,
        rsm=0.3,
        leaf_estimation_iterations=1,
        verbose=False,
        allow_writing_files=False,
    )
    shares, weights = (np.concatenate([getattr(one, name) for one in examples]) for name in ("shares", "weights"))
    model.fit(np.vstack(rows), shares, sample_weight=weights)
    tokens = {"names": lexicons[-1].names, "words": lexicons[-1].words}
    return orjson.dumps(tokens | _exported(model), option=orjson.OPT_APPEND_NEWLINE)
