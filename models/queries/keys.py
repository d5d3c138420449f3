"""Join conditions for updating rows by key.

With `=` on an index's first column, the planner also considers reading that whole index, and chooses to while the table
is tiny. `= ANY` can only be looked up.
"""


def same_url(target: str, given: str) -> str:
    rest = f"({target}.domain, {target}.digest) = ({given}.domain, {given}.digest)"
    return f"{target}.crawl = ANY (ARRAY[{given}.crawl]) AND {rest}"


def same_backlog(target: str, given: str) -> str:
    return f"{target}.domain = ANY (ARRAY[{given}.domain]) AND {target}.crawl = {given}.crawl"
