"""python -m training FOLDER: trains the classifier on the labelled pages that are not set aside, and replaces it."""

import sys
from pathlib import Path

from tasks.extract.classifier import MODEL_FILE
from training.fit import examples_of, fit
from training.pages import load

if len(sys.argv) != 2:
    raise SystemExit(__doc__)
examples = [example for page in load(Path(sys.argv[1])) if not page.is_set_aside for example in examples_of(page)]
MODEL_FILE.write_bytes(fit(examples))
print(f"Trained on {len(examples):,} examples, and wrote {MODEL_FILE}")
