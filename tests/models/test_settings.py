import pytest

from models.options import domain_limits, request_interval
from models.settings import Settings


@pytest.mark.parametrize(("rate", "seconds"), [("5/s", 0.2), ("30/m", 2), ("2/h", 1800), ("0.5", 2), ("0", 0)])
def test_rates_have_celerys_syntax(rate, seconds):
    assert request_interval(rate) == seconds


def test_each_limit_comes_from_the_domains_row_or_else_the_strictest_crawl():
    crawls = [("fast", "0", 1), ("slow", "30/m", 8)]
    assert domain_limits(None, None, crawls) == ("30/m", "crawl slow", 1, "crawl fast")
    assert domain_limits("0", 16, crawls) == ("0", "domains", 16, "domains")


@pytest.mark.parametrize("name", ["x" * 120, "with space", "a,b"])
def test_sockets_move_out_of_a_data_folder_whose_name_would_break_them(name):
    settings = Settings(data_dir=f"/srv/{name}")
    assert name not in str(settings.broker_socket)
    assert len(bytes(settings.postgres_socket_dir / ".s.PGSQL.5432")) <= 107


def test_the_local_stack_finds_authorities_that_were_named_by_a_relative_path(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SSL_CERT_DIR", "own:/etc/ssl/certs")
    assert Settings().environment()["SSL_CERT_DIR"] == f"{tmp_path}/own:/etc/ssl/certs"


@pytest.mark.parametrize("listed", ["*", "*.example.com", "https://example.com", "example.com:8443"])
def test_unverified_hosts_are_exact_names(listed):
    assert Settings(unverified_hosts="Wiki.test, [::1]").unverified_hosts == {"wiki.test", "[::1]"}
    with pytest.raises(ValueError, match="without ports or wildcards"):
        Settings(unverified_hosts=listed)
