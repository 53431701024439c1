"""The comparison of values that grading and clustering share."""

from jaxsep.text.dates import Moment
from jaxsep.text.quantities import Quantity

Value = Quantity | Moment


def states(given: Value, wanted: Value) -> bool:
    """Whether `given` is the value `wanted`, perhaps in another form or more precisely."""
    if isinstance(given, Quantity) and isinstance(wanted, Quantity):
        return given.equals(wanted)
    return _as_moment(given).lies_in(_as_moment(wanted))


def agree(first: Value, second: Value) -> bool:
    """Whether both can be true of one thing, as 1969 and July 1969 can."""
    return states(first, second) or states(second, first)


def differ(first: Value, second: Value) -> bool:
    """Whether they are two values of the very same kind, so that they vie for one place."""
    return _kind(first) == _kind(second) and not agree(first, second)


def are_comparable(first: Value, second: Value) -> bool:
    """Whether they are of one kind: two dates, two times, two lengths, or plain numbers."""
    ours, theirs = _kind(first), _kind(second)
    return ours == theirs or (None in (ours, theirs) and "date" not in (ours, theirs))


def has_unit(value: Value | None) -> bool:
    return isinstance(value, Quantity) and value.unit is not None


def _kind(value: Value) -> str | None:
    if isinstance(value, Moment):
        return "time" if value.is_time else "date"
    return (
        "date" if value.is_year else None if value.unit is None else str(value.unit.dimensionality)
    )


def _as_moment(value: Value) -> Moment:
    return value if isinstance(value, Moment) else Moment.of_number(value)
