"""Jobs over plain HTTP, and a receiver for their webhooks."""

import json

import requests

from tests.support.waiting import until
from tests.support.web import Reply

KEY, SECRET, NETWORK = "a-long-random-text", "another-long-text", "127.2.0.0/15"
OK = Reply("thanks")


class Api:
    def __init__(self, url):
        self.url = url

    def call(self, method, path, body=None, key=None):
        headers = {"Authorization": f"Bearer {KEY}"} | ({"x-idempotency-key": key} if key else {})
        url = path if path.startswith("http") else self.url + path
        return requests.request(method, url, json=body, headers=headers, timeout=60)

    def get(self, path):
        answer = self.call("GET", path)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def start(self, path="/v2/crawl", **body):
        """Returns the URL of its status."""
        answer = self.call("POST", path, body)
        assert answer.status_code == 200, answer.text
        return answer.json()["url"]

    def finish(self, job, status="completed"):
        """Its last status, with all its documents."""
        until(lambda: self.get(f"{job}?limit=1")["status"] != "scraping", 90)
        first = reply = self.get(job)
        while "next" in reply:
            first["data"] += (reply := self.get(reply["next"]))["data"]
        assert (first["status"], first["completed"], first["total"]) == (status, *[len(first["data"])] * 2)
        return first

    def crawled(self, url, **options):
        return paths(self.finish(self.start(url=url, **options)))


def paths(reply, field="url"):
    return sorted("/" + document["metadata"][field].split("/", 3)[3] for document in reply["data"])


def name_of(job):
    return job.rpartition("/")[2]


def events(receiver):
    return [json.loads(request.body) for request in receiver.pages]
