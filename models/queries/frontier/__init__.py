"""Every statement that writes a frontier row.

    admission   a user's row or a command's seed  ->  pending, or skipped
    leasing     pending  ->  leased
    commit      leased   ->  done, failed, skipped, or pending for a retry;  a new link  ->  pending, or skipped
    ending      leased   ->  pending, when the turn ends or its lease runs out
    updates     a new path to a known URL reopens it, or closes a loop of redirects
    requeue     done, failed or skipped  <->  pending, for a new run, a revisit, a retry, a cancel or a cap
    rescheduling  times the revisits anew, when a crawl's recrawl changes
    replay      done  <->  failed, when a spider is run over stored pages
    lifecycle_items  the one row that is no URL, for what a spider yields outside any page

A worker's group commit, `commit.commit`, takes its locks in this order:

    1. its own turns                5. host state, and then cookies
    2. roots and new links, by key  6. the caps of capped crawls, and then addresses
    3. leases that are repeated     7. new leases, with SKIP LOCKED
    4. done-marks and results       8. the backlogs of the turns that end, by domain
                                    9. spiders' runs

Beat waits for no frontier row, since a user's transaction may hold it. To dispatch, it takes backlogs and URLs with
SKIP LOCKED. To reap, it takes turns and their URLs in that way, and waits for their hosts and their backlogs.
Admitting seeds inserts by key, as step 2 does. A commit that has met a lock is sent again, and then first takes the
rows of steps 2 and 4 with SKIP LOCKED, in `locked`.
A command that changes a whole crawl can still deadlock with a commit. Postgres then ends one of the two, and a
commit is sent again.
"""

from models.queries import constant
from models.tables.public import frontier

NEVER = "timestamptz '9999-01-01 UTC'"  # when a deferred URL is due, until beat releases it
IS_PENDING = (frontier.c.state == constant("pending")) & frontier.c.admitted
IS_SEED = (frontier.c.depth == 0) & (frontier.c.hops == 0)


def same_url(target: str, given: str) -> str:
    """A join condition for updating rows by key.

    With `=` on an index's first column, the planner also considers reading that whole index, and chooses to while the
    table is tiny. `= ANY` can only be looked up.
    """
    rest = f"({target}.domain, {target}.digest) = ({given}.domain, {given}.digest)"
    return f"{target}.crawl = ANY (ARRAY[{given}.crawl]) AND {rest}"
