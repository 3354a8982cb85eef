"""Training batches, subsampling and negative sampling."""

from collections import Counter

import numpy as np
import pytest
from helpers import create_topic_lines

from exemplax.models.layers.tables import ABSENT_ROW
from exemplax.train import Settings
from exemplax.train.data.text.corpus import Corpus
from exemplax.train.data.text.ngrams import Ngrams
from exemplax.train.tasks.vectors.batches import WordBatches
from exemplax.train.tasks.vectors.sampling import WordSampler


@pytest.mark.parametrize("has_ngrams", [False, True])
def test_epoch_has_each_token_once_with_its_line_and_subword_rows(monkeypatch, has_ngrams):
    monkeypatch.setattr("exemplax.train.tasks.vectors.batches.SPAN_LENGTH", 100)
    lines = [f"{line} w{index}" for index, line in enumerate(create_topic_lines())]
    settings = Settings(batch_size=96, negatives=5, window=5, sample=0)
    corpus = Corpus(lines, settings)
    vocabulary = corpus.build_vocabulary(1)
    all_words = np.array(vocabulary.words)
    subword_rows = Ngrams(3, 6, 1000)(vocabulary.words) if has_ngrams else None
    batches = WordBatches(corpus, vocabulary, settings, subword_rows)
    token_counts = Counter()
    for step in range(batches.steps_per_epoch):
        segments, _, update_count = batches(step, np.arange(4))
        assert (segments.line_ids[:update_count, 3] == -1).all()
        second_segments = batches(step, np.array([1]))[0]
        np.testing.assert_array_equal(second_segments.words, segments.words[:, 1:2])
        for update, segment in np.ndindex(update_count, 4):
            is_token = segments.line_ids[update, segment] >= 0
            ids = segments.words[update, segment][is_token]
            line_indices = segments.line_ids[update, segment][is_token]
            words = all_words[ids]
            for line_index in set(line_indices):
                assert " ".join(words[line_indices == line_index]) in lines[line_index]
            token_counts.update(zip(words, line_indices, strict=True))
            if not has_ngrams:
                continue
            distinct_indices = segments.distinct_word_indices[update, segment][is_token]
            for word_id, distinct_index in zip(ids, distinct_indices, strict=True):
                rows = segments.subword_chunks[update][
                    segments.chunk_word_indices[update] == distinct_index
                ]
                expected = subword_rows.take(np.array([word_id])).items
                assert rows[rows != ABSENT_ROW].tolist() == expected.tolist()
    assert token_counts == Counter(
        (word, index) for index, line in enumerate(lines) for word in line.split()
    )


def test_sampler_matches_word2vec_distributions():
    counts = np.array([9000, 900, 100, 0])
    rng = np.random.default_rng(0)
    sampler = WordSampler(counts, 0.01, 5)
    frequencies = counts[:3] / counts.sum()
    keep_rates = sampler.draw_keep_mask(np.tile([0, 1, 2, -1], (50_000, 1)), rng).mean(0)
    expected = np.minimum(1, (np.sqrt(frequencies / 0.01) + 1) * 0.01 / frequencies)
    np.testing.assert_allclose(keep_rates, [*expected, 0], atol=0.01)
    drawn = np.bincount(sampler.draw_negatives((10_000,), rng).ravel(), minlength=4)
    np.testing.assert_allclose(drawn / drawn.sum(), counts**0.75 / sum(counts**0.75), rtol=0.05)
