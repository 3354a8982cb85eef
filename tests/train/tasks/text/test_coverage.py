"""A default checkpoint is used only if its vocabulary covers the text."""

import pytest
from sentences import create_reviews, write_bert

from exemplax.train import ExemplaxError, Settings
from exemplax.train.api.requests import create_data_sources
from exemplax.train.pretrained.sources import resolve_source
from exemplax.train.tasks.base import RunRequest
from exemplax.train.tasks.text import defaults
from exemplax.train.tasks.text.coverage import require_vocabulary_coverage
from exemplax.train.tasks.text.loading import read_text_model
from exemplax.train.tasks.text.task import TextTask

KHMER_EXAMPLES = [("ភាពយន្ត " * (1 + index) + "ល្អ", "ab"[index % 2]) for index in range(20)]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return str(write_bert(tmp_path_factory.mktemp("checkpoint") / "bert"))


def select_source(examples, source=None):
    settings = Settings(source=source)
    data = create_data_sources(examples, None, None, settings)
    request = RunRequest(data, settings, resolve_source(source) if source else None)
    return TextTask().read_inputs(request).settings.source


def test_default_source_is_rejected_for_unknown_script(source, monkeypatch):
    monkeypatch.setattr(defaults, "select_default_source", lambda *_: source)
    assert select_source(create_reviews(40)) == source
    assert select_source(KHMER_EXAMPLES, source) == source
    with pytest.raises(ExemplaxError, match="--from"):
        select_source(KHMER_EXAMPLES)


def test_targets_have_lower_limit_than_inputs(source):
    lexicon, texts = read_text_model(source).lexicon, [". . . . ល្អ"]
    require_vocabulary_coverage(source, lexicon, texts)
    with pytest.raises(ExemplaxError, match=r"20%.*target"):
        require_vocabulary_coverage(source, lexicon, texts, texts)
