"""Copied to sitecustomize.py, it gives a worker the bug that FAULT names."""

import os
import time

from tasks.extract import document

read_document = document.read_document


def read_badly(body, *arguments):
    if os.environ["FAULT"] == "slow":
        time.sleep(1.2)  # far more than a busy machine adds to the others
    elif b"7</title>" in body:
        raise RuntimeError("a bug")
    return read_document(body, *arguments)


document.read_document = read_badly
