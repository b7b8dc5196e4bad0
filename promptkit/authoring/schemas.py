"""JSON Schemas of the files that users write, for their editors."""

from typing import Literal

from promptkit.cases.case_files import TEST_KEYS
from promptkit.cases.config import CONFIG_KEYS
from promptkit.compose.profiles import AGENT_KEYS, PROFILE_KEYS, VARIANT_KEYS
from promptkit.evidence.policy import EVIDENCE_KEY
from promptkit.files.fields import Keys, Schema, or_empty
from promptkit.registry.seeds import GENERATION_KEY

Kind = Literal["profile", "variant", "test", "config"]

_CONFIG = Keys(CONFIG_KEYS | {"evidence": EVIDENCE_KEY, "generation": GENERATION_KEY})


def _document(title: str, schema: Schema) -> Schema:
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": title} | schema


SCHEMAS: dict[Kind, Schema] = {
    "profile": _document("A promptkit profile", PROFILE_KEYS.shape.schema),
    "variant": _document(
        "The frontmatter of a promptkit variant",
        Keys(VARIANT_KEYS | AGENT_KEYS).shape.schema | {"additionalProperties": True},
    ),
    "test": _document("A promptkit test", TEST_KEYS.shape.schema),
    "config": _document("promptkit's eval.yaml", or_empty(_CONFIG.shape.schema)),
}
