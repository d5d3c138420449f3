"""Python with a `response`."""

import ast
import code
import contextlib
import sys
import traceback
from collections.abc import Callable
from typing import Any

import pgcrawl
from models.errors import PgcrawlError
from pgcrawl.debugging.sources import Network, Stored, after_redirects
from pgcrawl.seeds.cells import parse_seed
from tasks.policy.requests import complaint
from tasks.spider.messages import Answer, SpiderRequest


def _parts_of(request: Any) -> tuple[str, dict[str, Any]]:
    """The URL of a request of either kind, and what is sent with it."""
    if not all(hasattr(request, name) for name in ("url", "method", "headers", "body")):
        raise TypeError(f"fetch takes a URL or a Request, and not {type(request).__name__}")
    headers = request.headers if type(request.headers) is dict else dict(request.headers.to_unicode_dict())
    if problem := complaint(request.method, headers):
        raise ValueError(problem)
    return request.url, {"method": request.method, "headers": headers or None, "body": request.body or None}


class Shell(code.InteractiveConsole):
    def __init__(self, source: Network | Stored, response_of: Callable[[SpiderRequest, Answer], Any]) -> None:
        self.names: dict[str, Any] = {"__name__": "__main__", "pgcrawl": pgcrawl, "fetch": self.fetch}
        super().__init__(self.names)
        self._source, self._response_of = source, response_of

    def fetch(self, target: Any) -> Any:
        """Sets `response` and `request` anew. A URL that begins with / or ? is taken from the current page."""
        url, sent = (target, {}) if isinstance(target, str) else _parts_of(target)
        if url.startswith(("/", "?", "./", "../")) and "response" in self.names:
            url = self.names["response"].urljoin(url)
        first = self._source.first_request(parse_seed(url))
        request, answer, _ = after_redirects(self._source, first._replace(**sent))
        response = self._response_of(request, answer)
        self.names |= {"response": response, "request": response.request}
        return response

    def showtraceback(self) -> None:
        if isinstance(error := sys.exception(), PgcrawlError):
            self.write(f"pgcrawl: {error}\n")
        else:
            frames = error.__traceback__ if error else None
            traceback.print_exception(type(error) if error else None, error, frames and frames.tb_next)

    def showsyntaxerror(self, filename: str | None = None, **_: Any) -> None:
        """The command line's own hook for exceptions would add the frames of the compiler."""
        self.write("".join(traceback.format_exception_only(sys.exception())))

    def run_script(self, text: str | bytes, show: Callable[[str], None]) -> bool:
        """Shows the value of a last expression. Returns whether it succeeded."""
        try:
            tree = ast.parse(text, "<input>")
        except (SyntaxError, ValueError):
            self.showsyntaxerror("<input>")
            return False
        last = tree.body[-1] if tree.body else None
        try:
            exec(
                compile(ast.Module(tree.body[: -1 if isinstance(last, ast.Expr) else None], []), "<input>", "exec"),
                self.names,
            )
            if isinstance(last, ast.Expr):
                value = eval(compile(ast.Expression(last.value), "<input>", "eval"), self.names)
                if value is not None:
                    show(value if isinstance(value, str) else repr(value))
        except BrokenPipeError:
            raise
        except Exception:
            self.showtraceback()
            return False
        return True

    def converse(self) -> None:
        with contextlib.suppress(ImportError):
            import readline
            import rlcompleter

            readline.set_completer(rlcompleter.Completer(self.names).complete)
            readline.parse_and_bind("tab: complete")
        self.interact(f"response is {self.names['response']!r}. fetch(url) gets another page, and Ctrl-D leaves.", "")
