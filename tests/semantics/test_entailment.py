"""DeBERTa's variants and file formats, and clustering by entailment."""

import collections
import itertools
import os

import jax
import numpy as np
import pytest
import sentencepiece
import tokenizers
import torch
import transformers

import jaxsep
from jaxsep import hosts
from jaxsep.models import torch_files
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.deberta_loading import load_deberta
from jaxsep.semantics.clustering import cluster
from jaxsep.semantics.entailment import NliJudge, Verdict
from jaxsep.semantics.pair_queue import PairQueue, Waiting, grid_rows
from jaxsep.semantics.screening import may_agree
from tests import references, tiny

V3 = {
    "position_buckets": 8,
    "max_relative_positions": 32,
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
}
VARIANTS = {
    "v1": ("deberta", {}),
    "v1-short-reach": ("deberta", {"max_relative_positions": 6}),
    "v2": ("deberta-v2", {}),
    "v2-xlarge": ("deberta-v2", V3 | {"conv_kernel_size": 3, "conv_act": "gelu"}),
    "v2-grouped": ("deberta-v2", {"conv_kernel_size": 5, "conv_groups": 2}),
    "v3": ("deberta-v2", V3),
}


def assert_same_logits(folder, reference, dtype="float32", atol=1e-4):
    random = np.random.default_rng(0)
    sequences = [random.integers(1, tiny.VOCABULARY, n).tolist() for n in (40, 3, 17, 1, 25)]
    found = NliJudge(load_deberta(Checkpoint.open(folder), dtype), None).logits(
        [sequences], 160, 40
    )
    expected = [reference(torch.tensor([tokens])).logits[0] for tokens in sequences]
    np.testing.assert_allclose(found, np.stack(expected), atol=atol)


@pytest.mark.parametrize(("dtype", "atol"), [("float32", 1e-4), ("bfloat16", 0.15)])
@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_match_transformers(tmp_path, variant, dtype, atol):
    model_type, settings = VARIANTS[variant]
    reference = tiny.deberta(model_type, **settings)
    reference.save_pretrained(tmp_path)
    assert_same_logits(tmp_path, reference, dtype, atol)


@pytest.mark.parametrize("zipped", [True, False])
def test_pytorch_files_load_as_plain_data(tmp_path, zipped):
    reference = tiny.deberta("deberta").half()
    reference.config.save_pretrained(tmp_path)
    state = reference.state_dict()
    state["config"] = {"hidden_size": 32, "dropout": 0.1, "kinds": ["c2p", None, True]}
    state["deberta.embeddings.position_embeddings.weight"] = torch.zeros(4, 32)
    state["classifier.weight"] = state["classifier.weight"].T.contiguous().T  # strided
    state["classifier.bias"] = torch.cat([state["classifier.bias"]] * 2)[3:]  # offset
    torch.save(state, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    assert_same_logits(tmp_path, reference.float())


@pytest.mark.parametrize("zipped", [True, False])
def test_pickled_code_is_never_run_and_a_cut_file_is_refused(tmp_path, zipped):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    file = tmp_path / "pytorch_model.bin"
    torch.save(
        {"trap": Trap(), "x": torch.arange(900.0)}, file, _use_new_zipfile_serialization=zipped
    )
    assert list(torch_files.list_views(file)) == ["x"]
    assert not (tmp_path / "ran").exists()
    file.write_bytes(file.read_bytes()[:-1000])
    with pytest.raises(jaxsep.InputError, match="damaged"):
        torch_files.list_views(file)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"position_biased_input": True}, "position_biased_input"),
        ({"pos_att_type": "c2p"}, "pos_att_type"),
        ({"conv_kernel_size": 3, "conv_act": "relu"}, "conv_act 'relu'"),
        ({"id2label": {0: "sad", 1: "glad"}}, "'entailment'"),
    ],
)
def test_other_models_are_refused(tmp_path, settings, message):
    tiny.deberta(**settings).save_pretrained(tmp_path)
    with pytest.raises(jaxsep.InputError, match=message):
        NliJudge(load_deberta(Checkpoint.open(tmp_path)), None)


@pytest.mark.parametrize("model_type", ["deberta", "deberta-v2"])
def test_tokenizers_in_the_older_published_layouts(tmp_path, model_type):
    """Microsoft's repositories have no tokenizer.json: v1 has a BPE's files, and v2 spm.model."""
    tiny.deberta(model_type).save_pretrained(tmp_path)
    texts = [q.question for q in tiny.QUESTIONS]
    if model_type == "deberta":
        library = tokenizers.ByteLevelBPETokenizer()
        library.train_from_iterator(texts, 400, special_tokens=["[PAD]", "[CLS]", "[SEP]", "[UNK]"])
        library.save_model(str(tmp_path))
        first, second = (library.encode(text).ids for text in texts[:2])
    else:
        names = {
            "pad_piece": "[PAD]",
            "bos_piece": "[CLS]",
            "eos_piece": "[SEP]",
            "unk_piece": "[UNK]",
        }
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_prefix=tmp_path / "spm",
            vocab_size=400,
            pad_id=0,
            unk_id=3,
            minloglevel=2,
            **names,
        )
        first, second = sentencepiece.SentencePieceProcessor(f"{tmp_path}/spm.model").encode(
            texts[:2]
        )
    assert NliJudge.load(Checkpoint.open(tmp_path)).encode([texts[:2]]) == [
        [1, *first, 2, *second, 2]
    ]


@pytest.mark.parametrize("devices", sorted({1, min(jax.device_count(), 3)}))
def test_batched_verdicts_match_one_pair_at_a_time(nli, devices):
    judge = NliJudge.load(Checkpoint.open(nli), devices=hosts.grid(devices, 1), batch_tokens=256)
    reference = transformers.AutoModelForSequenceClassification.from_pretrained(nli)
    texts = [q.question for q in tiny.QUESTIONS[:12]]
    pairs = [*itertools.product(texts, texts), (texts[0] * 50 + " Yes", texts[1] * 50 + " No")]
    for pair in pairs:
        judge.submit(pair, pair)
    verdicts = {}
    while len(verdicts) < len(pairs):
        verdicts |= judge.decide()
    encoded = judge.encode(pairs)
    expected = [reference(torch.tensor([ids])).logits.argmax().item() == 2 for ids in encoded]
    assert [verdicts[pair] == Verdict.ENTAILMENT for pair in pairs] == expected
    assert 0 < sum(expected) < len(pairs)
    assert " Yes</s>" in judge.tokenizer.decode(encoded[-1])  # cut, but not its answer


class RandomJudge:
    """Entailment that is neither symmetric nor transitive, decided in no particular order."""

    def __init__(self, seed):
        self.random, self.waiting, self.asked = np.random.default_rng(seed), [], []
        self.truth = collections.defaultdict(lambda: self.random.random() < 0.6)

    @property
    def wants_more(self):
        return len(self.waiting) < 20

    def submit(self, ticket, pair):
        self.waiting.append((ticket, pair))
        self.asked.append(pair)

    def decide(self):
        self.random.shuffle(self.waiting)
        batch, self.waiting = self.waiting[:7], self.waiting[7:]
        return [(ticket, self.truth[pair]) for ticket, pair in batch]


@pytest.mark.parametrize("seed", range(5))
def test_clusters_follow_the_greedy_rule_and_ask_only_what_it_needs(seed):
    judge = RandomJudge(seed)
    words = ["", "a", "b", "cc", "dd", "eee", "ffff"]
    questions = [(n, f"q{n}", judge.random.choice(words, n % 11).tolist()) for n in range(60)]
    found, needed = dict(cluster(judge, questions)), set()
    for n, question, samples in questions:

        def equivalent(a, b, question=question):
            a, b = f"{question} {a}", f"{question} {b}"
            needed.add(frozenset([a, b]))
            return judge.truth[a, b] and judge.truth[b, a]

        assert found[n] == references.greedy_clusters(samples, equivalent)
    assert set(map(frozenset, judge.asked)) == needed
    for index, (a, b) in enumerate(judge.asked):
        assert (a, b) not in judge.asked[:index]
        assert (b, a) not in judge.asked[:index] or judge.truth[b, a]


def test_clustering_reads_its_input_as_a_stream():
    endless = ((n, f"q{n}", ["a", "b", "c"]) for n in itertools.count())
    assert len(list(itertools.islice(cluster(RandomJudge(0), endless), 30))) == 30
    assert next(endless)[0] < 80


@pytest.mark.parametrize("lanes", [1, 3])
def test_the_queue_deals_every_pair_once_into_batches_that_hold_them(lanes):
    lengths = np.minimum(np.random.default_rng(lanes).lognormal(3.4, 0.5, 3000), 512).astype(int)
    queue, dealt, room = PairQueue(1024, lanes), [], 0
    queue.add(Waiting(n, [0] * length) for n, length in enumerate(lengths))
    while len(queue):
        batches, tokens, length = queue.take()
        for sizes in ([len(pair.tokens) for pair in batch] for batch in batches):
            assert max(sizes, default=0) <= length
            assert sum(sizes) <= tokens
            assert len(sizes) <= grid_rows(tokens, length)
        dealt += [pair.ticket for batch in batches for pair in batch]
        room += lanes * tokens
    assert sorted(dealt) == list(range(3000))
    assert lengths.sum() > 0.9 * room


@pytest.mark.parametrize(
    ("first", "second", "is_read"),
    [
        ("Paris", "It is PARIS.", True),
        ("The capital is Paris", "The capital is Lyon", False),
        ("France", "Lyon", True),  # one has only the question's words
        ("", "Lyon", True),
        ("1969", "1970", False),
        ("\u5df4\u9ece", "\u662f\u5df4\u9ece\u3002", True),
        ("\u5df4\u9ece", "\u91cc\u6602", False),
    ],
)
def test_which_pairs_fast_labelling_reads(first, second, is_read):
    assert may_agree("What is the capital of France?", first, second) == is_read
