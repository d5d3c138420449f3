import pytest

URL = "http://127.0.0.1/"  # never asked for: each of these commands stops before anything starts


def one_line(done):
    [line] = done.stderr.splitlines()
    assert line.startswith("pgcrawl: ")
    assert "secret" not in line
    return line


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["crawl"], "give a URL"),
        (["crawl", "notes.txt"], "like https://example.com/"),
        (["crawl", "htp://me:secret@127.0.0.1/"], "htp://...@127.0.0.1/"),
        (["crawl", "--seeds", "~nobody-by-this-name/seeds"], "No such file"),
        (["crawl", URL, "--seeds-encoding", "klingon"], "cp1252"),
        (["crawl", URL, "--header", "no colon"], "Accept-Language: de"),
        (["crawl", URL, "--header", "Host: other"], "cannot be set"),
        (["crawl", URL, "--auth", "me"], "user:password"),
        (["crawl", URL, "--proxy", "ftp://me:secret@127.0.0.1"], "socks5://host"),
        (["crawl", URL, "--cookies", "missing.txt"], "No such file"),
        (["crawl", URL, "-o", "~nobody-by-this-name/pages.csv"], "not a folder"),
        (["crawl", "--seeds", "missing.txt"], "No such file"),
        (["crawl", URL, "--rate-limit", "fast"], "like 5/s"),
        (["crawl", URL, "--rate-limit", "1/s", "--delay", "1"], "only one"),
        (["crawl", URL, "--concurrency", "0"], "--concurrency"),
        (["crawl", URL, "--timeout", "nan"], "more than 0"),
        (["crawl", URL, "--scope", "world"], "choose from"),
        (["crawl", URL, "--exclude", "blog"], "'*blog*'"),
        (["crawl", URL, "--allow-network", "lan"], "10.0.0.0/8"),
        (["crawl", URL, "--max-page", "5"], "--max-pages"),
        (["crawl", URL, "-o", "pages.doc"], ".jsonl, .json, .csv"),
        (["crawl", URL, "-o", "missing/pages.csv"], "not a folder"),
        (["crawl", URL, "-o", "-", "--fields", "colour"], "choose from"),
        (["worker", "--autoscale", "1,8"], "larger number first"),
    ],
)
def test_wrong_usage_gets_one_line_and_starts_nothing(idle_laptop, arguments, advice):
    assert advice in one_line(idle_laptop.pgcrawl(*arguments, status=2))
    assert not idle_laptop.data.exists()


@pytest.mark.parametrize(
    "name", ["PGCRAWL_LEASE_SECONDS", "PGCRAWL_DATABASE_URL", "PGCRAWL_BROKER_URL", "PGCRAWL_CA_BUNDLE"]
)
def test_a_wrong_setting_is_named(idle_laptop, name):
    assert name in one_line(idle_laptop.pgcrawl("status", status=2, environment={name: "wrong"}))


def test_an_unreachable_database_is_reported_without_its_password(idle_cluster):
    environment = {"PGCRAWL_DATABASE_URL": f"postgresql://me:secret@/db?host={idle_cluster.folder}"}
    line = one_line(idle_cluster.pgcrawl("status", status=1, environment=environment))
    assert "check PGCRAWL_DATABASE_URL" in line


def test_a_database_that_lacks_the_schema_says_to_migrate(cluster, postgres):
    cluster.environment["PGCRAWL_DATABASE_URL"] = postgres.create_database("template0")
    assert "pgcrawl migrate" in one_line(cluster.pgcrawl("status", status=1))
    for process in (cluster.start_beat(), cluster.start_worker()):
        assert process.wait() == 1
        assert "pgcrawl migrate" in process.log.read_text()
        assert "Traceback" not in process.log.read_text()
    assert "now at" in cluster.pgcrawl("migrate").stderr
    assert "already at" in cluster.pgcrawl("migrate").stderr
    assert "No crawls yet" in cluster.pgcrawl("status").stdout


def test_an_unknown_crawl_and_wrong_sql_get_one_line(idle_cluster):
    assert "no crawl named" in one_line(idle_cluster.pgcrawl("export", "missing", status=2))
    assert "syntax error" in one_line(idle_cluster.pgcrawl("sql", "-c", "SELEKT", status=1))
    assert "only statement" in one_line(idle_cluster.pgcrawl("sql", "-c", "SELECT 1; COPY crawls TO STDOUT", status=2))


def test_output_that_cannot_be_written_gets_one_line(idle_cluster):
    export = idle_cluster.spawn("sh", "-c", f"{idle_cluster.programs}/pgcrawl export default --format csv > /dev/full")
    assert export.wait() == 1
    [line] = export.log.read_text().splitlines()
    assert "No space left" in line
