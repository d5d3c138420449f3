"""Prints the public surface of the pgcrawl that this Python has installed, as JSON.

    PGCRAWL_DATABASE_URL=... PGCRAWL_BROKER_URL=... python surface.py SERVER_URL

`has` lists facts that must stay true. `requires` lists what a caller must give, which may only shrink.
"""

import dis
import inspect
import json
import os
import re
import sys
from collections import defaultdict
from typing import Any
from urllib.request import urlopen

import psycopg
from typer.main import get_command

import pgcrawl
from models.reasons import Reason
from models.settings import Settings
from pgcrawl.cli.crawl import FLAGS  # type: ignore[attr-defined]
from pgcrawl.cli.main import app as commands
from pgcrawl.export.destination import FORMATS
from pgcrawl.export.fields import ALL_FIELDS
from pgcrawl.export.selection import ROWS
from tasks.celery import app as celery

has: dict[str, set[str]] = defaultdict(set)
requires: dict[str, list[str]] = {}


def add_function(name: str, function: Any) -> None:
    requires[name] = []
    for position, given in enumerate(inspect.signature(function).parameters.values()):
        if given.name == "self":
            continue
        if given.kind in (given.VAR_POSITIONAL, given.VAR_KEYWORD):
            has["python"].add(f"{name}({'*' if given.kind == given.VAR_POSITIONAL else '**'})")
            continue
        has["python"].add(f"{name}({given.name})")
        if given.kind != given.KEYWORD_ONLY:
            has["python"].add(f"{name}({given.name}) at {position}")
        if given.default is given.empty:
            requires[name].append(given.name)
        elif isinstance(given.default, str | int | float | tuple | None):
            has["python"].add(f"{name}({given.name}={given.default!r})")


def add_class(name: str, kind: Any) -> None:
    has["python"] |= {f"{name} is a {base.__name__}" for base in kind.__mro__[1:-1] if base.__name__[0] != "_"}
    members = {member for base in kind.__mro__ if base.__module__ != "builtins" for member in vars(base)}
    members |= set(getattr(kind, "__dataclass_fields__", ()))
    if inspect.isfunction(kind.__init__):
        members |= {step.argval for step in dis.get_instructions(kind.__init__) if step.opname == "STORE_ATTR"}
        if kind not in (pgcrawl.Crawl, pgcrawl.Response, pgcrawl.Failure):  # only pgcrawl makes these
            add_function(name, kind)
    for member in members:
        if member in ("__enter__", "__exit__") or not member.startswith("_"):
            has["python"].add(f"{name}.{member}")
            if inspect.isfunction(method := getattr(kind, member, None)):
                add_function(f"{name}.{member}", method)


def add_python() -> None:
    for name in pgcrawl.__all__:
        has["python"].add(f"pgcrawl.{name}")
        (add_class if inspect.isclass(value := getattr(pgcrawl, name)) else add_function)(f"pgcrawl.{name}", value)
    has["python"] |= {f"pgcrawl.crawl({name})" for name in FLAGS}
    try:
        pgcrawl.scrape("", no_such_option=True)
    except pgcrawl.UsageError as error:
        has["python"] |= {f"pgcrawl.scrape({name})" for name in str(error).split("choose from ")[1].split(", ")}


def add_command(name: str, command: Any) -> None:
    has["commands"].add(name)
    arguments = [given for given in command.params if given.param_type_name == "argument"]
    requires[name] = []
    for given in command.params:
        spellings = [f"argument {arguments.index(given) + 1}"] if given in arguments else given.opts
        requires[name] += spellings[:1] if given.required else []
        for spelling in spellings:
            has["commands"].add(f"{name} {spelling}" + ("" if getattr(given, "is_flag", False) else " VALUE"))
            if given.multiple or given.nargs < 0:
                has["commands"].add(f"{name} {spelling}, repeated")
    for word, subcommand in getattr(command, "commands", {}).items():
        add_command(f"{name} {word}", subcommand)


def add_fields(place: str, schema: Any, models: Any, *, is_input: bool) -> None:
    """By their path, since the names of the models are not public."""
    if "$ref" in schema:
        schema = models[schema["$ref"].rpartition("/")[2]]
    either = (False, True) if is_input and schema.get("type") == "boolean" else ()
    for value in [schema["const"]] if "const" in schema else schema.get("enum", either):
        has["routes"].add(f"{place} = {value}")
    if is_input and "properties" in schema:
        tag = schema["properties"].get("type", {}).get("const")  # each kind of a tagged union has its own needs
        key = f"{place}.type = {tag}" if tag else place
        requires[key] = sorted({*requires.get(key, ()), *schema.get("required", ())})
    for name, field in schema.get("properties", {}).items():
        has["routes"].add(f"{place}.{name}")
        add_fields(f"{place}.{name}", field, models, is_input=is_input)
    for part in [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *filter(None, [schema.get("items")])]:
        add_fields(place, part, models, is_input=is_input)


def add_routes(server: str) -> None:
    described = json.load(urlopen(f"{server}/openapi.json"))
    models = described["components"]["schemas"]
    if urlopen(f"{server}/").headers.get_content_type() == "text/html":
        has["routes"].add("GET /")
    for path, methods in described["paths"].items():
        for method, route in methods.items():
            has["routes"].add(name := f"{method.upper()} {path}")
            requires[name] = [given["name"] for given in route.get("parameters", ()) if given.get("required")]
            for given in route.get("parameters", ()):
                has["routes"].add(place := f"{name} ?{given['name']}")
                add_fields(place, given["schema"], models, is_input=True)
            for part, body in {"body": route.get("requestBody", {}), "answer": route["responses"]["200"]}.items():
                for content in body.get("content", {}).values():
                    add_fields(f"{name} {part}", content["schema"], models, is_input=part == "body")


def add_sql() -> None:
    columns = """SELECT table_name, column_name, udt_name, is_nullable = 'NO' AND column_default IS NULL
                 FROM information_schema.columns WHERE table_schema = 'public' AND table_name <> 'pgcrawl_version'"""
    functions = """SELECT format('%s(%s)', proname, pg_get_function_identity_arguments(oid))
                   FROM pg_proc WHERE pronamespace = 'public'::regnamespace"""
    with psycopg.connect(os.environ["PGCRAWL_DATABASE_URL"]) as connection:
        for table, column, kind, is_required in sorted(connection.execute(columns)):
            has["sql"].add(f"{table}.{column} {kind}")
            requires.setdefault(f"INSERT INTO {table}", []).extend([column] * is_required)
        has["sql"] |= {function for (function,) in connection.execute(functions)}


def main(server: str) -> None:
    add_python()
    add_command("pgcrawl", get_command(commands))
    add_routes(server)
    add_sql()
    celery.loader.import_default_modules()
    for name, task in celery.tasks.items():
        if not name.startswith("celery."):
            has["tasks"].add(name)
            add_function(name, task.run)
    has["settings"] = {f"PGCRAWL_{name.upper()}" for name in Settings.model_fields}
    has["reasons"] = {reason.value for reason in Reason}
    has["metrics"] = set(re.findall(r"^# TYPE (.*)", urlopen(f"{server}/metrics").read().decode(), re.MULTILINE))
    for flag, values in {"--fields": ALL_FIELDS, "--format": FORMATS, "--rows": ROWS}.items():
        has["exports"] |= {f"{flag} {value}" for value in values}
    facts = {kind: sorted(found) for kind, found in has.items()}
    print(json.dumps({"has": facts, "requires": requires}, indent=1, sort_keys=True))


if __name__ == "__main__":
    main(sys.argv[1])
