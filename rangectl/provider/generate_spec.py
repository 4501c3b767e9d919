"""Turns the output of `rangectl schema` into inspect_rangectl/spec.py."""

import json
import subprocess
import sys
from typing import Any

# The models only carry types. rangectl validates, with better messages.
CONSTRAINTS = {"minimum", "maximum", "minItems", "minLength", "pattern", "additionalProperties"}
OPTIONS = """
    --input-file-type jsonschema --output-model-type pydantic_v2.BaseModel --target-python-version 3.15
    --class-name RangeSpec --base-class inspect_rangectl._model.Model --enum-field-as-literal all
    --use-annotated --collapse-root-models --use-schema-description --use-field-description
    --use-single-line-docstring --formatters builtin
"""


def unconstrained(schema: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in schema.items() if key not in CONSTRAINTS or isinstance(value, dict)}


def run(module: str, text: str, *args: str) -> str:
    return subprocess.check_output([sys.executable, "-m", module, *args], input=text, text=True)


schema = json.dumps(json.load(sys.stdin, object_hook=unconstrained))
header = '# Generated from "rangectl schema" by "make generate". Do not edit.'
code = run("datamodel_code_generator", schema, *OPTIONS.split(), "--custom-file-header", header)
name = "--stdin-filename=rangectl/provider/inspect_rangectl/spec.py"
sys.stdout.write(run("ruff", run("ruff", code, "check", "--fix-only", "--quiet", name), "format", name))
