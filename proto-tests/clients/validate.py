"""Validates YAML texts against a JSON Schema, which must itself be valid.

Standard input is a JSON object: `schema`, and `texts`, a list. The result is a JSON list with each
text's fault, or null. YAML is read as version 1.2, as editors do.
"""

import json
import sys
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft7Validator
from jsonschema.exceptions import best_match
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor


def with_defaults(schema: Any) -> Iterator[dict[str, Any]]:
    if isinstance(schema, list):
        for item in schema:
            yield from with_defaults(item)
    elif isinstance(schema, dict):
        if "default" in schema and not isinstance(schema["default"], dict):
            yield schema
        yield from with_defaults(list(schema.values()))


def main() -> None:
    job = json.load(sys.stdin)
    assert job["schema"]["$schema"] == Draft7Validator.META_SCHEMA["$id"]
    Draft7Validator.check_schema(job["schema"])
    validator = Draft7Validator(job["schema"])
    for setting in with_defaults(job["schema"]):
        validator.evolve(schema=setting).validate(setting["default"])

    # Dates are no type of YAML 1.2.
    SafeConstructor.add_constructor(
        "tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str
    )
    yaml = YAML(typ="safe", pure=True)
    documents = (json.loads(json.dumps(yaml.load(text))) for text in job["texts"])
    faults = (best_match(validator.iter_errors(document)) for document in documents)
    print(
        json.dumps(
            [fault and f"{fault.json_path}: {fault.message}" for fault in faults]
        )
    )


if __name__ == "__main__":
    main()
