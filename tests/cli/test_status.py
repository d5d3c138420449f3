"""`status` stays short, however many crawls and domains there are."""

import json
import re

ADD_CRAWLS = """
    INSERT INTO crawls (name, state, started_at, finished_at)
    SELECT %(state)s || n, %(state)s, now() - interval '1 day' * %(age)s,
           CASE WHEN %(state)s = 'finished' THEN now() - interval '1 second' * n END
    FROM generate_series(1, %(crawls)s) n"""
ADD_DOMAINS = """
    INSERT INTO engine.backlogs (crawl, domain, due_at)
    SELECT name, 'site' || n || '.test', now() FROM crawls, generate_series(1, %s) n WHERE name LIKE %s"""


def add_crawls(user, state, crawls, age=1):
    user.execute(ADD_CRAWLS, {"state": state, "crawls": crawls, "age": age})
    user.commit()


def crawls_in(text):
    return re.findall(r"^(.*): \w+, run \d", text, re.MULTILINE)


def test_status_shows_the_active_and_the_recent_crawls_and_offers_the_rest(idle_cluster, user):
    add_crawls(user, "finished", 30)
    add_crawls(user, "paused", 1, age=300)
    add_crawls(user, "running", 2, age=200)
    idle_cluster.sql("INSERT INTO engine.controls (crawl, attended_until) VALUES ('running2', now())")
    shown = idle_cluster.pgcrawl("status").stdout
    assert crawls_in(shown) == ["running1", "paused1", "running2", *(f"finished{n}" for n in range(1, 6))]
    assert "25 more crawls: 25 finished\nShow all with: pgcrawl status --all\n" in shown

    everything = idle_cluster.pgcrawl("status", "--all").stdout
    assert len(crawls_in(everything)) == 33 and "more crawls" not in everything
    assert len(json.loads(idle_cluster.pgcrawl("status", "--json").stdout)["crawls"]) == 33


def test_status_stays_short_when_thousands_of_crawls_are_active_on_many_domains(idle_cluster, user):
    add_crawls(user, "running", 3000)
    add_crawls(user, "finished", 1)
    idle_cluster.sql(ADD_DOMAINS, 12, "running99%")
    shown = idle_cluster.pgcrawl("status").stdout
    assert len(shown.splitlines()) < 120
    assert "finished1" in crawls_in(shown) and "2,990 more crawls: 2,990 running" in shown
    assert shown.count("10 more domains") == 10


def test_status_offers_all_domains_of_a_crawl_whatever_its_name(idle_cluster):
    idle_cluster.crawl(name="-my 'list'")
    idle_cluster.sql(ADD_DOMAINS, 2000, "-my%")
    [line] = re.findall(r"1,990 more domains\. Show all with: (.*)", idle_cluster.pgcrawl("status").stdout)
    assert len(set(re.findall(r"site\d+\.test", idle_cluster.paste(line)))) == 2000
    for flags, listed in (([], (10, 1990)), (["--all"], (2000, 0))):
        [crawl] = json.loads(idle_cluster.pgcrawl("status", "--json", *flags).stdout)["crawls"]
        assert (len(crawl["domains"]), crawl["more_domains"]) == listed
