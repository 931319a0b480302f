"""KernelIndex's own JSON Schemas, as a second opinion on what the harness emits."""

import json
from functools import cache

from jsonschema.validators import validator_for

from tests.shared_data import data_path


@cache
def _validators():
    paths = data_path("kernelindex", "schemas").glob("*.schema.json")
    schemas = [json.loads(path.read_text()) for path in paths]
    return {s["properties"]["kind"]["const"]: validator_for(s)(s) for s in schemas}


def assert_fits_schemas(bundle):
    for role in bundle.keys() - {"artifacts", "provenance"}:
        _validators()[bundle[role]["kind"]].validate(bundle[role])
