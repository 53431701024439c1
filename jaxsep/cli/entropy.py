"""Add semantic entropy to answers that were sampled elsewhere.

Each row has a `question` and its `samples`, and may have `log_probs`. It is printed with
`cluster_ids` and `semantic_entropy` added, and any other --scores.
"""

from absl import flags
lazy from tqdm import tqdm

from jaxsep.cli.flags import (
    define_clustering,
    define_column,
    define_dtype,
    define_nli,
    define_scores,
    define_sources,
    loaded_judge,
)
from jaxsep.cli.process import print_records
from jaxsep.data.readers import read_records
from jaxsep.data.saved_samples import read_saved_row
from jaxsep.errors import InputError
from jaxsep.estimators.table import Choice
lazy from jaxsep.estimators.saved_samples import Measuring, note_unused_contexts


def define_flags(values: flags.FlagValues) -> None:
    define_sources(values, "A file or data set of saved samples.")
    define_column(values, "question")
    define_column(values, "samples")
    define_nli(values)
    define_clustering(values)
    define_scores(values, "the latter")
    define_dtype(values)
    about = "Weigh a sample by the sum of its tokens' log-probabilities, not their mean."
    flags.DEFINE_boolean("summed", False, about, values)


def main(values: flags.FlagValues) -> None:
    question = values.question_column or "question"
    records = [
        record for source in values.data for record in read_records(source, question, "messages")
    ]
    if not (rows := [read_saved_row(x, question, values.samples_column) for x in records]):
        raise InputError(f"{', '.join(values.data)} has no rows.")

    measuring = Measuring(rows, Choice.of(values.scores), values.summed, values.clustering)
    note_unused_contexts(records)
    found = measuring.fields(loaded_judge(values))
    with tqdm(found, "Clustering", len(rows), unit="question", smoothing=0) as bar:
        print_records({**x.fields, **added} for x, added in zip(records, bar, strict=True))
