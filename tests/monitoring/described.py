import requests

from tests.support.monitoring import WITH_KEY


def undescribed(server, path, **query):
    """The fields of a route's reply that /openapi.json does not have."""
    described = requests.get(f"{server.url}/openapi.json").json()

    def walk(value, schema):
        schema = next(own for own in schema.get("anyOf", [schema]) if own.get("type") != "null")
        if name := schema.get("$ref", "").rpartition("/")[2]:
            fields = described["components"]["schemas"][name]["properties"]
            for field, own in (value or {}).items():
                yield from walk(own, fields[field]) if field in fields else [f"{name}.{field}"]
        elif isinstance(value, list):
            for own in value:
                yield from walk(own, schema["items"])

    schema = described["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
    answer = requests.get(server.url + path, query, headers=WITH_KEY)
    assert answer.ok and "$ref" in schema, answer.text
    return list(walk(answer.json(), schema))
