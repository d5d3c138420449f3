"""Copied to sitecustomize.py, it makes the parser of every Python process fail on marked pages."""

import ctypes
import threading

from tasks.extract import document

read_document = document.read_document


def read_or_fail(body, charset):
    if b"CRASH" in body:
        ctypes.string_at(0)
    if b"FREEZE" in body:
        ctypes.PyDLL(None).sleep(1000)  # without letting go of the interpreter's lock
    if b"HANG" in body:
        threading.Event().wait()
    if b"RAISE" in body:
        raise RuntimeError("a bug")
    return read_document(body, charset)


document.read_document = read_or_fail
