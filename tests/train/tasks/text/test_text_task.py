"""How a request becomes a task, a source and a vocabulary, before any training."""

import pytest
from helpers import start_python, wait_for_exit
from sentences import create_counting_lines, create_reviews

from exemplax.train import ExemplaxError, fit
from exemplax.train.tasks.text.defaults import MULTILINGUAL_SOURCE, select_default_source

CHECK_SCRIPT = """
import sys
from sentences import create_counting_lines, create_numeral_pairs, create_reviews
from exemplax.train import check
check(create_reviews())
check(create_counting_lines(), model="lstm-lm")
check(create_numeral_pairs(), model="transformer")
print(*sys.modules)
"""


def test_check_does_not_import_jax():
    output, _ = wait_for_exit(start_python("-c", CHECK_SCRIPT))
    modules = set(output.split())
    assert "exemplax.train.tasks.translation.task" in modules
    assert not modules & {"jax", "flax"}


def test_default_source_depends_on_task_and_language():
    english, german = ["It was the best of films."], ["Das war ein guter Film in Köln."]
    assert "distilbert" in select_default_source("classification", english)
    assert select_default_source("tagging", english).endswith("base-cased")
    assert select_default_source("classification", german) == MULTILINGUAL_SOURCE


@pytest.mark.parametrize(
    ("data", "settings", "pattern"),
    [
        (["", " "], {"model": "lstm-lm"}, "no text"),
        (create_counting_lines(), {"model": "lstm-lm", "heads": 2}, "heads.*lstm-lm"),
        (create_counting_lines(), {"model": "lstm-lm", "task": "tagging"}, "task='tagging'"),
        (create_counting_lines(), {"model": "lstm-lm", "min_count": 999}, "min_count=999"),
        (create_counting_lines(), {"model": "elmo", "tokenizer": "subword"}, "tokenizer='subword'"),
        (create_counting_lines(), {"model": "transformer-lm", "dim": 10}, "TransformerLM.*10"),
        (create_reviews(), {"model": "bert"}, "--task classification.*--task masked-lm"),
    ],
)
def test_fit_rejects_invalid_request(data, settings, pattern, tmp_path):
    with pytest.raises(ExemplaxError, match=pattern):
        fit(data, out=tmp_path, **settings)
