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
from tasks.spider.messages import Answer, SpiderRequest


class Shell(code.InteractiveConsole):
    def __init__(self, source: Network | Stored, response_of: Callable[[SpiderRequest, Answer], Any]) -> None:
        self.names: dict[str, Any] = {"__name__": "__main__", "pgcrawl": pgcrawl, "fetch": self.fetch}
        super().__init__(self.names)
        self._source, self._response_of = source, response_of

    def fetch(self, url: str) -> Any:
        """Sets `response` and `request` anew. A URL that begins with / or ? is taken from the current page."""
        if not isinstance(url, str):
            raise TypeError(f"fetch takes a URL, and not {type(url).__name__}")
        if url.startswith(("/", "?", "./", "../")) and "response" in self.names:
            url = self.names["response"].urljoin(url)
        request, answer, _ = after_redirects(self._source, self._source.first_request(parse_seed(url)))
        response = self._response_of(request, answer)
        self.names |= {"response": response, "request": response.request}
        return response

    def showtraceback(self) -> None:
        if isinstance(error := sys.exception(), PgcrawlError):
            self.write(f"pgcrawl: {error}\n")
        else:
            frames = error.__traceback__ if error else None
            traceback.print_exception(type(error) if error else None, error, frames and frames.tb_next)

    def run_script(self, text: str, show: Callable[[str], None]) -> bool:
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
