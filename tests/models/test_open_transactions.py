"""Beat's steps beside a user's open transaction. A step that waited for it would run into its lock timeout."""

from models.queries.frontier import ending
from models.queries.scheduling import backlogs
from tasks.beat import admit, finish
from tests.support.postgres import sql


def test_the_reaper_frees_all_but_the_locked_urls_and_those_later(beat, user, database):
    beat.seed("http://a.test/0", "http://a.test/1", "http://b.test/")
    beat.dispatch()
    sql(database, "UPDATE engine.turns SET expires_at = now()")
    user.execute("UPDATE frontier SET priority = 1 WHERE url = 'http://a.test/0'")
    beat.step(ending.reap)
    beat.step(ending.hand_back_strays)
    assert beat.states() == {"http://a.test/0": "leased", "http://a.test/1": "pending", "http://b.test/": "pending"}
    assert beat.dispatch() == ["a.test", "b.test"]
    user.rollback()
    beat.step(ending.hand_back_strays)
    assert beat.states() == {"http://a.test/0": "pending", "http://a.test/1": "leased", "http://b.test/": "leased"}
    assert not beat.step(backlogs.chores).strays


def test_a_domain_whose_urls_are_all_locked_is_not_tried_at_every_tick(beat, user, database):
    beat.seed("http://a.test/")
    user.execute("UPDATE frontier SET priority = 1")
    assert beat.dispatch() == []
    assert sql(database, "SELECT due_at > (SELECT seen_at + '1 s' FROM engine.workers) FROM engine.backlogs") == [
        (True,)
    ]
    user.commit()
    assert beat.dispatch() == ["a.test"]


def test_seeds_for_a_locked_url_or_crawl_wait_and_let_later_ones_pass(beat, user, database, monkeypatch):
    monkeypatch.setattr(admit, "_BATCH", 3)
    beat.seed("http://a.test/")
    user.execute("UPDATE frontier SET meta = '1'; INSERT INTO crawls (name, max_depth) VALUES ('theirs', 1)")
    seeds = "('default', 'http://a.test/'), ('theirs', 'http://b.test/'), ('new', 'http://c.test/')"
    sql(database, f"INSERT INTO frontier (crawl, url) VALUES {seeds}, ('default', 'http://d.test/')")
    sql(database, "UPDATE frontier SET priority = 5 WHERE NOT admitted")
    assert beat.step(admit.admit_seeds, beat.step(admit.admit_seeds)) is None
    assert sorted(beat.states()) == ["http://a.test/", "http://c.test/", "http://d.test/"]
    user.commit()
    beat.step(admit.admit_seeds)
    assert sql(database, "SELECT priority, admitted FROM frontier") == [(5, True)] * 4


def test_a_new_root_reopens_a_locked_link_once_it_is_free(beat, user, database):
    links = "SELECT 'http://a.test/' || n, 'a.test', true, 'skipped', 'out_of_scope' FROM generate_series(1, 2) n"
    sql(database, f"INSERT INTO frontier (url, domain, admitted, state, reason) {links}")
    user.execute("SELECT FROM frontier WHERE url = 'http://a.test/1' FOR UPDATE")
    beat.seed("http://a.test/")
    beat.review(), beat.review()
    assert [beat.states()[f"http://a.test/{n}"] for n in (1, 2)] == ["out_of_scope", "pending"]
    user.rollback()
    beat.review()
    assert set(beat.states().values()) == {"pending"}


def test_a_crawl_whose_review_fails_or_is_slow_keeps_no_other_from_finishing(beat, database, monkeypatch):
    monkeypatch.setattr(finish, "_LONGEST_REVIEW", 0)
    sql(database, "INSERT INTO crawls (name) VALUES ('a'), ('b'), ('c')")
    sql(database, "ALTER TABLE crawls ADD CHECK (name <> 'a' OR state = 'running')")
    after = beat.review(beat.review())
    assert beat.crawls() == {"a": "running", "b": "finished", "c": "running"}
    beat.review(after)
    assert beat.crawls() == {"a": "running", "b": "finished", "c": "finished"}


def test_tallies_are_folded_while_a_crawl_works_and_now_and_then_after_it(beat, database):
    beat.seed("http://a.test/")
    sql(database, "UPDATE frontier SET state = 'done'")
    beat.step(backlogs.fold_tallies)
    assert sql(database, "SELECT state, urls FROM engine.tallies") == [("done", 1)]
    sql(database, "DELETE FROM frontier")
    beat.step(backlogs.fold_all_tallies)
    assert not sql(database, "SELECT FROM engine.tallies")
