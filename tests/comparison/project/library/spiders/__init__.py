from urllib.parse import urlsplit


class AtHome:
    """`-a home=URL` says where the site is."""

    paths = ()

    def __init__(self, home, **arguments):
        self.home, self.start_urls = home, [home + path for path in self.paths]
        self.allowed_domains = [urlsplit(home).hostname]
        super().__init__(**arguments)

    def failed(self, failure):
        response = getattr(failure.value, "response", None)
        yield {"failed": failure.request.url, "error": failure.type.__name__, "code": response and response.status}
