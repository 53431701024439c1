"""Hugging Face's `ClassLabel`, which is stored as an index into a list of names."""

from typing import Any


def with_label_names(value: Any, feature: Any) -> Any:
    """Replaces each class label in a value by its name.

    Args:
        value: A row, or a part of one.
        feature: Its description, as `datasets.Features.to_dict` gives it.
    """
    match value, feature:
        case int(), {"_type": "ClassLabel", "names": names}:
            return names[value] if 0 <= value < len(names) else None  # -1 is "no label"
        case str(), {"_type": "ClassLabel", "names": names} if value not in names:  # from CSV
            return {"-1": None, **{str(n): x for n, x in enumerate(names)}}.get(value, value)
        case list(), {"feature": inner} | [inner]:
            return [with_label_names(item, inner) for item in value]
        case dict(), {"_type": "Sequence", "feature": inner}:  # stored as a list for each field
            return {name: with_label_names(x, [inner.get(name)]) for name, x in value.items()}
        case dict(), dict():
            return {name: with_label_names(x, feature.get(name)) for name, x in value.items()}
    return value
