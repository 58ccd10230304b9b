"""Usage: schemas.py TOLVO

Validates the examples in the OpenAPI document against their schemas. Also validates the job files and
configurations in the docs against the JSON Schemas that the program TOLVO prints for editors.
"""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import yaml
from jsonschema import Draft7Validator, Draft202012Validator

ROOT = Path(__file__).parents[2]


def check_operation(operation, components):
    """Checks that an operation has a summary, an error response, and a valid example of each body."""
    name = operation["operationId"]
    responses = operation["responses"]
    assert operation["summary"], name
    assert name == "check_alive" or any(status[0] in "45" for status in responses), name
    successes = [response for status, response in responses.items() if status[0] == "2"]
    for body in [operation.get("requestBody", {}), *successes]:
        for content_type, content in body.get("content", {}).items():
            if not content["schema"].get("$ref", "").endswith(("/Archive", "/Binary")):
                assert "example" in content, (name, content_type)
                schema = {**content["schema"], "components": components}
                Draft202012Validator(schema).validate(content["example"])


def check_openapi_examples():
    document = json.loads((ROOT / "openapi/tolvo.json").read_text())
    for operations in document["paths"].values():
        for operation in operations.values():
            check_operation(operation, document["components"])


def editor_schema(kind):
    """Returns a validator for the schema that `tolvo schema KIND` prints."""
    return Draft7Validator(json.loads(subprocess.check_output([sys.argv[1], "schema", kind])))


def code_blocks(language):
    """Returns the text of every code block in this language in the docs."""
    docs = "\n".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    return re.findall(rf"```{language}\n(.*?)```", docs, re.DOTALL)


def check_job_schema():
    schema = editor_schema("job")
    specs = [spec for block in code_blocks("yaml") for spec in yaml.safe_load_all(block)]
    assert specs
    for spec in specs:
        schema.validate(spec)

    # The schema must reject misspelt keys.
    assert not schema.is_valid({"resources": {"memroy": "1Gi"}})
    assert not schema.is_valid({"jobs": [{"comand": []}]})


def check_config_schema():
    schema = editor_schema("config")
    sections = code_blocks("toml")
    assert sections
    example = (ROOT / "examples/tolvo.toml").read_text()
    demo = (ROOT / "services/cli/src/server/demo.toml").read_text()
    for text in [example, demo, *sections]:
        # A page may show only part of a section, so missing keys are not errors.
        errors = [error for error in schema.iter_errors(tomllib.loads(text)) if error.validator != "required"]
        assert not errors, (text, errors[0].message)

    # The schema must reject a key of another kind of cluster, and an unknown key.
    assert not schema.is_valid({"clusters": {"a": {"kind": "local", "pools": {}, "kubeconfig": "a"}}})
    assert not schema.is_valid({"projects": {"a": {"quota": {"per_user": {"max_jobs": 1}}}}})


check_openapi_examples()
check_job_schema()
check_config_schema()
