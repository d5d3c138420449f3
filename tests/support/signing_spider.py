"""A spider that logs in, and signs each request."""

from pgcrawl import request_hook
from tests.support import spiders


class SigningMember(spiders.Member):
    @request_hook
    def sign(self, request):
        return request.replace(url=f"{request.url}?signed")
