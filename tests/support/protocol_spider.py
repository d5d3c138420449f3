"""A spider that speaks the protocol itself, so that a worker's side of it is tested without Scrapy.

Its arguments and each page say in JSON what to give, such as `items`, `requests` and `downloads`.
Like a pipeline against duplicates, it drops an item that its process has seen.
"""

import json
import os
import time
from pathlib import Path

from pgcrawl import Spider
from tasks.spider import calling
from tasks.spider.messages import Output, Prepared, Profile, Purpose, SpiderRequest


class Scripted(Spider):
    start, idle, closing, one_process = [{}], [], {}, True

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.seen, self.waiting, self.calls, self.prepared = [], {}, [], []
        calling.profile_of = lambda _: Profile(
            None, (), self.one_process, prepares=True, has_lifecycle=True, handles_http=True
        )
        calling.perform = Scripted.perform

    def perform(self, call):
        self.calls.append(call.purpose)
        if self.one_process and self.calls[0] is not Purpose.START:
            raise AssertionError("a process must get START first")
        return getattr(self, f"on_{call.purpose}")(call)

    def output(self, script):
        if script.get("downloads"):
            self.waiting[token := str(len(self.calls))] = script
            return Output(downloads=tuple(Prepared("GET", url, {}) for url in script["downloads"]), token=token)
        if script.get("exit"):
            os._exit(1)
        if gate := script.get("gate"):  # a file, which the test deletes to let the call go on
            Path(gate).touch()
            while Path(gate).exists():
                time.sleep(0.01)
        time.sleep(script.get("sleep", 0))
        new = [item for item in script.get("items", ()) if item not in self.seen]
        self.seen += new
        requests = [
            SpiderRequest(**own) if isinstance(own, dict) else SpiderRequest(own) for own in script.get("requests", ())
        ]
        return Output(
            json.dumps([{"title": item} for item in new]).encode(),
            [(request, [request.url]) for request in requests],
            close_reason=script.get("close"),
            state=script.get("remember"),
            error=script.get("error"),
        )

    def on_start(self, call):
        has_more = call.position + 1 < len(self.start)
        return self.output(self.start[call.position])._replace(has_more=has_more)

    def on_idle(self, call):
        return self.output(self.idle[call.position] if call.position < len(self.idle) else {})

    def on_close(self, call):
        if "note" in self.closing:
            with Path(self.closing["note"]).open("a") as note:
                print(call.reason, file=note)
        return self.output({"items": [f"closed: {call.reason}"]} | self.closing)

    def on_prepare(self, call):
        request, meta = call.request, json.loads(call.request.meta or "{}")
        if "answer" in meta:
            return self.output(meta["answer"])
        self.prepared.append(request.url)
        headers = {"X-Process": str(os.getpid()), "X-Attempts": str(call.attempts), "Connection": "close"}
        headers["X-Prepared"] = str(self.prepared.count(request.url))
        return Output(prepared=Prepared(request.method, request.url, headers)._replace(**meta))

    def on_callback(self, call):
        if call.answer.status != 200:
            return self.output({"items": [f"{call.answer.status} for {call.request.url.rpartition('/')[2]}"]})
        return self.output(json.loads(call.answer.body))

    def on_errback(self, call):
        return self.output({"items": [f"{call.reason} for {call.request.url.rpartition('/')[2]}"]})

    def on_resume(self, call):
        bodies = [got.answer.body.decode() if got.answer else got.reason for got in call.downloaded]
        script = self.waiting.pop(call.token)
        return self.output(script | {"downloads": None, "items": bodies, "then": {}} | script.get("then", {}))
