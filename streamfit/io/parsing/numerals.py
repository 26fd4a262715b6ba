"""Parsing of numbers that may have a decimal comma or thousands separators.

Most numerals have one interpretation. The exceptions are those like `1,234` and `1.234`, for which
the other values of the column must show which character is the decimal mark. What they show is
collected as *mark evidence*, a set of the strings defined below.
"""

import re
from collections.abc import Sequence, Set
from typing import NamedTuple, Self

from streamfit.io.parsing.problems import AmbiguousInputError

type Scaling = tuple[str, float]  # an exponent to append to a numeral, and a factor for its value

# Mark evidence. These strings are stored in saved states, so they must not change.
DECIMAL_MARKS = frozenset(".,")  # a value of this column proves that this is its decimal mark
NEARBY_PREFIX = "nearby "  # before the decimal mark of another column or an earlier file
AMBIGUOUS_PREFIX = "unsure "  # before the mark of a value such as 1,234
INTEGER_EVIDENCE = "whole"  # the column has a nonzero integer
SEMICOLON_EVIDENCE = "semicolons"  # the delimiter is a semicolon
JSON_EVIDENCE = "json"  # the file is JSON Lines

DECIMAL_OPTION_ADVICE = "give --decimal . or --decimal , to name the decimal mark"

_UNGROUPED_NUMERAL = re.compile(
    r"[-+]?(?:\d++(?P<mark>[.,])?\d*+|(?P<leading_mark>[.,])\d++)(?:[eE][-+]?\d++)?", re.ASCII
)
_GROUPED_NUMERAL = re.compile(
    r"[-+]?[1-9]\d{0,2}(?P<separator>[., '’\xa0\u202f])\d{3}(?:(?P=separator)\d{3})*+"
    r"(?:(?!(?P=separator))(?P<mark>[.,])\d++)?",
    re.ASCII,
)
_OTHER_MARK = {".": ",", ",": "."}
_MAX_NUMERAL_LENGTH = 1100  # characters; enough for any float without an exponent
_NONZERO_DIGITS_TO_NINE = str.maketrans("12345678", "9" * 8)


class NumberFormat(NamedTuple):
    """How a column interprets the marks in `1.234` and `1,234`.

    Each field is True for a decimal mark, False for a thousands separator, and None if unknown.
    """

    is_dot_decimal: bool | None = True
    is_comma_decimal: bool | None = None

    @classmethod
    def from_evidence(cls, mark_evidence: Set[str]) -> Self:
        """Return whether "." and "," are decimal marks, given the hints in `mark_evidence`.

        The hints come from a column's values, other columns and the file format. Without any, "."
        is a decimal mark and the role of "," is unknown.
        """
        # This runs for every cell on the slow path, so the arguments are positional: (dot, comma).
        if mark_evidence >= DECIMAL_MARKS:
            return cls(None, None)
        if "." in mark_evidence:
            return cls(True, False)
        if "," in mark_evidence:
            # In JSON, 1.234 may be a number literal, whose dot is always a decimal mark.
            return cls(None if JSON_EVIDENCE in mark_evidence else False, True)
        if NEARBY_PREFIX + "," in mark_evidence:
            return cls(None, True)
        if SEMICOLON_EVIDENCE in mark_evidence and NEARBY_PREFIX + "." not in mark_evidence:
            # Semicolons are usual in locales with a decimal comma. Beside integers, though, either
            # mark may be a thousands separator.
            return cls(None, None) if INTEGER_EVIDENCE in mark_evidence else cls(True, True)
        return cls()

    def is_decimal_mark(self, mark: str) -> bool | None:
        """Return whether `mark`, "." or ",", is a decimal mark, or None if that is unknown."""
        return self.is_dot_decimal if mark == "." else self.is_comma_decimal

    def normalize_numeral(self, text: str) -> str | None:
        """Return the number `text` with a decimal dot and no thousands separators, for `float()`.

        Return None if it is not a number without a unit.

        Raises:
            AmbiguousInputError: `text` is like `1,234`, and it is unknown whether the "," or "." is
                a decimal mark.
        """
        text = text.replace("−", "-")
        ungrouped = _UNGROUPED_NUMERAL.fullmatch(text)
        grouped = _GROUPED_NUMERAL.fullmatch(text)
        if ungrouped and grouped:
            is_decimal = self.is_decimal_mark(grouped["separator"])
            if is_decimal is None:
                raise AmbiguousInputError(
                    f"may have a decimal mark or a thousands separator; {DECIMAL_OPTION_ADVICE}"
                )
            if is_decimal:
                grouped = None
        if len(text) > _MAX_NUMERAL_LENGTH or not (ungrouped or grouped):
            return None
        if grouped:
            text = text.replace(grouped["separator"], "")
        return text.replace(",", ".")

    def try_parse_numerals(
        self, numerals: Sequence[str], scalings: Sequence[Scaling] = ()
    ) -> list[float] | None:
        """Parse the number strings `numerals` in one pass; None if any is invalid or ambiguous.

        Rare syntax, such as non-ASCII characters, also gives None. `scalings` has one unit
        conversion per number: (an exponent to append, such as "e3", and a factor). Without it,
        integers are returned as ints.
        """
        # Hot path: the numerals are joined so that each check is one string operation per column.
        original_text = text = "\n".join(numerals)
        if "_" in text or not text.isascii():  # `float` accepts 1_000 and non-ASCII digits
            return None
        for mark in DECIMAL_MARKS:
            if mark not in text or self.is_decimal_mark(mark):
                continue
            if self.is_decimal_mark(mark) is None or not _is_thousands_separator(mark, numerals):
                return None
            text = text.replace(mark, "")
        if "," in text:
            text = text.replace(",", ".")
        normalized = numerals if text is original_text else text.split("\n")
        if len(normalized) != len(numerals):  # a quoted cell contains a line break
            return None
        try:
            if scalings:
                return [
                    float(numeral + exponent) * factor
                    for numeral, (exponent, factor) in zip(normalized, scalings)
                ]
            dot_count = text.count(".")
            if dot_count == len(normalized):
                return list(map(float, normalized))
            if dot_count or "e" in text or "E" in text:
                return [
                    float(numeral)
                    if "." in numeral or "e" in numeral or "E" in numeral
                    else int(numeral)
                    for numeral in normalized
                ]
            return list(map(int, normalized))
        except ValueError:
            return None


def parse_number(numeral: str) -> float:
    """Convert `numeral` to an int if it is only a sign and digits, and otherwise with `float()`."""
    return int(numeral) if numeral.lstrip("+-").isdigit() else float(numeral)


def is_numeral(text: str) -> bool:
    """Return whether `text` is a number without a unit, with any decimal mark and grouping."""
    text = text.replace("−", "-")
    return bool(_UNGROUPED_NUMERAL.fullmatch(text) or _GROUPED_NUMERAL.fullmatch(text))


def mask_digits(cells: Sequence[str]) -> list[str]:
    """Return `cells` with every nonzero digit replaced by 9, so that few are distinct."""
    return "\n".join(cells).translate(_NONZERO_DIGITS_TO_NINE).split("\n")


def collect_mark_evidence(numerals: Sequence[str]) -> set[str]:
    """Return what the number strings `numerals` show about their decimal mark, "." or ",".

    The set has "." or "," for each proven decimal mark, `AMBIGUOUS_PREFIX` plus the mark for values
    such as `1,234`, and `INTEGER_EVIDENCE` for nonzero integers that prove no mark. Invalid strings
    are ignored.
    """
    evidence = set()
    for masked in set(mask_digits(numerals)):
        text = masked.strip().replace("−", "-")
        ungrouped = _UNGROUPED_NUMERAL.fullmatch(text)
        grouped = _GROUPED_NUMERAL.fullmatch(text)
        if ungrouped and grouped:
            evidence.add(AMBIGUOUS_PREFIX + grouped["separator"])
        elif ungrouped:
            if mark := ungrouped["mark"] or ungrouped["leading_mark"]:
                evidence.add(mark)
            elif "9" in text:
                evidence.add(INTEGER_EVIDENCE)
        elif grouped:
            evidence.add(grouped["mark"] or _OTHER_MARK.get(grouped["separator"], INTEGER_EVIDENCE))
    return evidence


def _is_thousands_separator(mark: str, numerals: Sequence[str]) -> bool:
    """Return whether `mark` separates valid groups of three digits in every numeral that has it."""
    matches = [
        _GROUPED_NUMERAL.fullmatch(masked.strip())
        for masked in set(mask_digits(numerals))
        if mark in masked
    ]
    return all(match and match["separator"] == mark for match in matches)
