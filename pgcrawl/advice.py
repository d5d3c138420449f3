"""Commands that pgcrawl suggests. Each works as it is pasted into a shell, whatever a crawl's name or a URL holds."""

import shlex


def command(verb: str, subject: str, *flags: str) -> str:
    """`subject` is a crawl's name or a URL. One that begins like a flag goes last, after `--`."""
    words = (*flags, "--", subject) if subject.startswith("-") else (subject, *flags)
    return shlex.join(("pgcrawl", verb, *words))


def crawl_again(name: str) -> str:
    return shlex.join(("pgcrawl", "crawl", "--name", name))
