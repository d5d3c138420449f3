"""Copied to sitecustomize.py, it makes the parser of every Python process fail on marked pages."""

import ctypes
import threading

from tasks.extract import document, walls

read_document, wall_name = document.read_document, walls.wall_name


def read_or_fail(body, *arguments):
    if b"CRASH" in body:
        ctypes.string_at(0)
    if b"FREEZE" in body:
        ctypes.PyDLL(None).sleep(1000)  # without letting go of the interpreter's lock
    if b"HANG" in body:
        threading.Event().wait()
    if b"RAISE" in body:
        raise RuntimeError("a bug")
    return read_document(body, *arguments)


def crash_outside_the_parser(status, headers, body):
    return ctypes.string_at(0) if b"ELSEWHERE" in body else wall_name(status, headers, body)


document.read_document, walls.wall_name = read_or_fail, crash_outside_the_parser
