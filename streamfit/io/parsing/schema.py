"""`Schema`: the columns and units that a fit was read from, which later data must match."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from streamfit.core.errors import UsageError, format_value
from streamfit.core.formatting import escape_control_characters
from streamfit.core.inputs.types import XValue
from streamfit.core.serialization.encoding import (
    Json,
    JsonObject,
    decode_count,
    require_valid_state,
)
from streamfit.core.x_axis import XAxis
from streamfit.io.parsing.options import ReadOptions, normalize_name
from streamfit.io.parsing.units import (
    IDENTITY,
    SECONDS,
    ColumnUnit,
    find_conversion,
    find_time_unit_in_name,
)

# The name of a key column whose values are Prometheus series names, such as up{job="node"}.
SERIES_KEY_COLUMN = "{labels}"


class ColumnName(NamedTuple):
    """The identity of one selected column.

    Attributes:
        flag: Its role: "-x", "-y", "--weight" or "--by".
        name: Its name, or "" if the file has no header.
        number: Its number from 1 if it was selected by number, and otherwise "".
    """

    flag: str
    name: str
    number: str

    def is_same_column(self, other: ColumnName) -> bool:
        """Return whether `other` may be the same column.

        Names are compared if both have one, ignoring case, spacing and `_`; otherwise column
        numbers if both have one. If neither can be compared, the result is True.
        """
        if self.name and other.name:
            return normalize_name(self.name) == normalize_name(other.name)
        return not (self.number and other.number) or self.number == other.number

    def __str__(self) -> str:
        """Return the column as it would be given on the command line, such as `-y 'used'`."""
        if self.name:
            return f"{self.flag} {format_value(self.name)}"
        return f"{self.flag} {self.number or 'unnamed'}"


class Schema(NamedTuple):
    """The selected columns and their units. A schema without columns is compatible with any other.

    Attributes:
        columns: Each x, y, and any weight and key columns.
        y_unit: The unit of y.
        x_unit: The unit of the first x if it is a number with a known unit, else any unit of time
            other than seconds in its name, else "".
    """

    columns: tuple[ColumnName, ...] = ()
    y_unit: ColumnUnit = ColumnUnit()
    x_unit: str = ""

    @classmethod
    def from_names(
        cls, options: ReadOptions, names: Sequence[str], y_unit: ColumnUnit, x_unit: str = ""
    ) -> Self:
        """Return the schema of the columns that `options` selected, which are called `names`.

        `y_unit` and `x_unit` are the units of y and the first x. If `x_unit` is "", a unit of time
        other than seconds in the name of the first x is used.
        """
        selectors = [("-x", x) for x in options.xs or [""]]
        selectors.append(("-y", options.y or ""))
        if options.weight:
            selectors.append(("--weight", options.weight))
        selectors += [("--by", key) for key in options.by]
        columns = []
        for (flag, selector), name in zip(selectors, names):
            is_number = selector.isdigit() and selector != name
            columns.append(ColumnName(flag, name, selector if is_number else ""))
        x_unit = x_unit or find_time_unit_in_name(escape_control_characters(names[0]))
        return cls(tuple(columns), y_unit, x_unit)

    @property
    def names(self) -> list[str]:
        """The names of each x, of y, and of any weight and group-key columns."""
        return [column.name for column in self.columns]

    @property
    def axis_names(self) -> tuple[str, str]:
        """The printable names of the first two columns, which default to "x" and "y"."""
        x_name, y_name = self.names[:2] or ("", "")
        return escape_control_characters(x_name) or "x", escape_control_characters(y_name) or "y"

    @property
    def has_series_keys(self) -> bool:
        """Whether the group keys are Prometheus series names, such as `up{job="node"}`."""
        return bool(self.columns) and self.columns[-1].name == SERIES_KEY_COLUMN

    def resolve_x_axis(
        self, kind: str, last_x: XValue | None = None, counts_seconds: bool = False
    ) -> XAxis:
        """Return the `XAxis` that says how to interpret and format the first x column's values.

        `kind` is their type, such as `NUMBER` or `AWARE`. `last_x`, a recent x, and the column's
        name show whether numbers are Unix timestamps; with `last_x=None` they are not.
        `counts_seconds` declares numbers to be seconds, as they also are if converted from a unit
        of time in the column's name.
        """
        name = self.columns[0].name if self.columns else ""
        is_converted_to_seconds = self.x_unit == SECONDS and bool(find_time_unit_in_name(name))
        return XAxis.resolve(kind, last_x, name, counts_seconds or is_converted_to_seconds)

    def fill_from(self, other: Schema) -> Schema:
        """Return a copy that takes from `other` the columns and units that this schema lacks."""
        return Schema(
            self.columns or other.columns,
            self.y_unit.fill_from(other.y_unit),
            self.x_unit or other.x_unit,
        )

    def merge_compatible(
        self, other: Schema, source_names: tuple[str, str], renamed: bool
    ) -> Schema:
        """Return the schema of two data sets combined, preferring the names and units of `other`.

        Args:
            other: The schema of the newer data.
            source_names: Where this schema and `other` come from, for error messages.
            renamed: Whether to accept different column names and a different unit of y.

        Raises:
            UsageError: The units of x or the roles of the columns differ, or the names or the units
                of y differ and `renamed` is false.
        """
        if not (self.columns and other.columns):
            return self if self.columns else other
        source_name, other_source_name = source_names
        if self.x_unit and other.x_unit and find_conversion(self.x_unit, other.x_unit) != IDENTITY:
            raise UsageError(
                f"{source_name} holds x in {format_value(self.x_unit)}, but {other_source_name} "
                f"has x in {format_value(other.x_unit)}; a flag with a unit of time converts x to "
                "seconds, so give one in every run or in none"
            )
        flags = [column.flag for column in self.columns]
        has_same_roles = flags == [column.flag for column in other.columns]
        has_same_names = all(map(ColumnName.is_same_column, self.columns, other.columns))
        is_unchanged = has_same_names and self.y_unit.is_compatible(other.y_unit)
        if not (has_same_roles and (is_unchanged or renamed)):
            advice = "; if a column was only renamed, add --renamed" if has_same_roles else ""
            raise UsageError(
                f"{source_name} holds {self}, but {other_source_name} has {other}{advice}"
            )
        columns = []
        for old, new in zip(self.columns, other.columns):
            old_number = old.number if is_unchanged else ""  # a renamed column may have moved too
            columns.append(ColumnName(new.flag, new.name or old.name, new.number or old_number))
        y_unit = other.y_unit.fill_from(self.y_unit)
        return Schema(tuple(columns), y_unit, other.x_unit or self.x_unit)

    def __str__(self) -> str:
        """Describe the columns and the unit of y, as in `-x 't' -y 'used' in 'B'`."""
        description = " ".join(map(str, self.columns))
        if self.y_unit.symbol:
            description += f" in {format_value(self.y_unit.symbol)}"
        if self.y_unit.size_base:
            description += f" by powers of {self.y_unit.size_base}"
        return description

    def encode_json(self) -> Json:
        """Return the schema as a JSON-compatible dict, for a state file."""
        return {
            "each": [list(column) for column in self.columns],
            "unit": self.y_unit.symbol,
            "size_base": self.y_unit.size_base,
            "x_unit": self.x_unit,
        }

    @classmethod
    def decode_json(cls, saved: JsonObject) -> Self:
        """Decode the result of `encode_json`. Raise `StateError` if a name or unit is not a str."""
        schema = cls(
            columns=tuple(ColumnName(*column) for column in saved["each"]),
            y_unit=ColumnUnit(saved["unit"], decode_count(saved.get("size_base", 0))),
            x_unit=saved.get("x_unit", ""),
        )
        texts = [schema.y_unit.symbol, schema.x_unit]
        texts += [text for column in schema.columns for text in column]
        require_valid_state(
            all(isinstance(text, str) for text in texts), "column names and units must be strings"
        )
        return schema
