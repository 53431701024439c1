"""Records from a data set on the Hugging Face hub, or in a folder that is laid out like one."""

import re
from collections.abc import Iterator

from jaxsep.data.records import Record
from jaxsep.errors import InputError

KNOWN = {
    "triviaqa": "mandarjoshi/trivia_qa:unfiltered.nocontext",
    "squad": "rajpurkar/squad",
    "squad_v2": "rajpurkar/squad_v2",
    "nq_open": "google-research-datasets/nq_open",
}
_SPELLINGS = {"squad2": "squadv2", "squad20": "squadv2", "squad11": "squad", "nq": "nqopen"}
_SPLITS = ("validation", "dev", "test", "train")  # in order of preference


def parse(source: str) -> tuple[str, str | None, str | None]:
    """The repository, configuration and split in NAME[:CONFIGURATION][@SPLIT]."""
    source, _, split = source.partition("@")
    name, _, configuration = source.partition(":")
    repository, _, default = (known(name) or name).partition(":")
    return repository, configuration or default or None, split or None


def known(name: str) -> str | None:
    letters = re.sub(r"[-_. ]", "", name.lower())
    by_letters = {short.replace("_", ""): full for short, full in KNOWN.items()}
    return by_letters.get(_SPELLINGS.get(letters, letters))


def read_hub(source: str) -> Iterator[Record]:
    import datasets  # slow to import

    repository, configuration, split = parse(source)
    try:
        splits = datasets.load_dataset(repository, configuration)
    except Exception as error:  # the network, the hub and each format raise their own kinds
        reason = str(error).strip().partition("\n\n")[0]
        raise InputError(
            f"{source} is not a file, and did not load as a data set: {reason}"
        ) from error
    split = split or next((name for name in _SPLITS if name in splits), next(iter(splits)))
    if split not in splits:
        raise InputError(f"{repository} has no split {split!r}. It has {', '.join(splits)}.")
    return (Record(f"{source}, row {n}", row) for n, row in enumerate(splits[split], 1))
