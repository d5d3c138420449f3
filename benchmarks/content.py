"""How well and how fast main content is found on single pages, beside trafilatura.

python -m benchmarks.content FOLDER     FOLDER holds the pages that `training/pages.py` describes
"""

import argparse
import re
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean

from tasks.extract.reading import Source, Wanted, read
from tasks.system import platforms, tuning
from training.labels import score, words
from training.pages import load

_TARGET = r"\((?:[^()]|\([^()]*\))*\)"
_IMAGES_AND_TARGETS = re.compile(rf"!\[[^\]]*\]{_TARGET}|(?<=\]){_TARGET}")


def main() -> None:
    import trafilatura

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--set-aside", action="store_true", help="score the pages that were not trained on")
    arguments = parser.parse_args()
    platforms.tune_allocator()  # as in a reader's process. Both tools get the same
    tuning.tune_collector()
    rows, ours, theirs = defaultdict(list), 0.0, 0.0
    for page in load(arguments.folder):
        if page.is_set_aside != arguments.set_aside:
            continue
        source = Source("https://example.com/", page.html.encode(errors="replace"), "text/html", "utf-8")
        began = time.process_time()
        markdown = read(source, Wanted(markdown=True)).markdown or ""
        between = time.process_time()
        peer = trafilatura.extract(page.html, include_comments=page.type == "forum") or ""
        ours, theirs = ours + between - began, theirs + time.process_time() - between
        truth, shown = Counter(words(page.content)), _IMAGES_AND_TARGETS.sub(" ", markdown)
        for kind in (page.type, "all"):
            rows[kind].append((*score(Counter(words(shown)), truth), score(Counter(words(peer)), truth)[2]))
    print(f"{'':14}{'pages':>6}{'precision':>11}{'recall':>8}{'F1':>7}{'trafilatura':>13}")
    for kind, scores in sorted(rows.items()):
        precision, recall, f1, peer_f1 = map(fmean, zip(*scores, strict=True))
        print(f"{kind:14}{len(scores):6}{precision:11.3f}{recall:8.3f}{f1:7.3f}{peer_f1:13.3f}")
    print(f"CPU time: {1000 * ours / len(rows['all']):.1f} ms a page, {ours / theirs:.2f} of trafilatura's")


if __name__ == "__main__":
    main()
