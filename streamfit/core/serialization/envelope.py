"""The envelope of a saved state: its format number and its checksum.

A *body* is the output of `Mergeable.encode_body`. A *document* is a body with its envelope.
"""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from streamfit.core.errors import StateError, format_value
from streamfit.core.serialization.encoding import Json, JsonObject

STATE_FORMAT = 3  # the format that this release writes; it reads every format from 1 up to this
_MAX_DETAIL_LENGTH = 200  # characters of a built-in error's message, which may quote the input


def add_envelope(body: Mapping[str, Json]) -> dict[str, Json]:
    """Return a copy of `body` with a new checksum, and the current format number if it has none.

    `body` is an accumulator's saved JSON. Any checksum that it already has is replaced.
    """
    document: dict[str, Json] = {"format": STATE_FORMAT, **body}
    document.pop("checksum", None)
    return {**document, "checksum": _compute_checksum(document)}


def verify_envelope(document: object) -> JsonObject:
    """Check the format number and checksum of a saved state, and return it without the checksum.

    `document` is the parsed JSON.

    Raises:
        StateError: The format is missing, invalid or too new, or the checksum does not match.
    """
    if not isinstance(document, dict) or "format" not in document:
        raise StateError("this is not a streamfit state: it has no 'format'")
    _validate_format(document["format"])
    body = {key: value for key, value in document.items() if key != "checksum"}
    if document.get("checksum") != _compute_checksum(body):
        # A tool that reads numbers as doubles may have written 5 back as 5.0.
        body = json.loads(json.dumps(body), parse_float=_parse_float_or_int)
        if document.get("checksum") != _compute_checksum(body):
            raise StateError("the state is damaged: its checksum does not match")
    return body


@contextmanager
def convert_decoding_errors() -> Iterator[None]:
    """Re-raise the built-in errors that malformed data causes in the block as `StateError`."""
    try:
        yield
    except StateError:
        raise
    except KeyError as error:
        missing_key = format_value(error.args[0])
        raise StateError(f"the state is damaged: the key {missing_key} is missing") from None
    except RecursionError, MemoryError:
        raise StateError("the state is too large or too deeply nested") from None
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        raise StateError(f"the state is damaged: {str(error)[:_MAX_DETAIL_LENGTH]}") from None


def _validate_format(version: object) -> None:
    """Raise `StateError` unless `version` is the number of a format that this release reads."""
    if (type(version) is int or type(version) is float) and version > STATE_FORMAT:
        raise StateError(
            f"state format {format_value(version)} is newer than this release of streamfit, "
            f"which reads formats 1 to {STATE_FORMAT}"
        )
    if version not in range(1, STATE_FORMAT + 1) or version is True:
        raise StateError(
            f"the state's format must be an integer from 1 to {STATE_FORMAT}; "
            f"got {format_value(version)}"
        )


def _parse_float_or_int(text: str) -> float:
    """Parse a JSON float literal, and return an int if its value is integral."""
    number = float(text)
    return int(number) if number.is_integer() else number


def _compute_checksum(body: Mapping[str, Json]) -> str:
    """Return the CRC-32 of `body` as compact JSON with sorted keys, in eight hex digits."""
    text = json.dumps(body, sort_keys=True, separators=(",", ":"))
    return f"{zlib.crc32(text.encode()):08x}"
