import json

from tests.support.documents import PICTURE, SENTENCE, docx, line, pdf
from tests.support.sites import page, site
from tests.support.web import Reply


def test_crawled_documents_are_exported_and_found_by_search(fleet, serve):
    files = {
        "/download": Reply(pdf(line(SENTENCE)), headers={"Content-Type": "application/octet-stream"}),
        "/report": Reply(docx(f"{SENTENCE} Tides vary."), headers={"Content-Type": "text/html"}),
        "/scan.pdf": Reply(pdf(PICTURE), headers={"Content-Type": "application/pdf"}),
    }
    web = serve(site({"/": page(*files)} | files))
    crawl = fleet.crawl(web.url()).finish()
    found = {one["url"]: one["problem"] or one["markdown"] for one in crawl.records("pages", "url,markdown,problem")}
    assert [found[web.url(path)] for path in files] == [SENTENCE, f"{SENTENCE} Tides vary.", "scanned"]
    hits = fleet.pgcrawl("search", '"north quay"', "--crawl", crawl.name, "--json").stdout.splitlines()
    assert {json.loads(hit)["url"] for hit in hits} == {web.url("/download"), web.url("/report")}
