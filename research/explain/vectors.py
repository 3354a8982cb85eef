"""The explanation of word vectors: a two-dimensional map."""

from itertools import compress

import numpy as np

from ...train.common.errors import ExemplaxError
from ...train.report.charts import Chart, Series
from ...train.report.page import Block, Section
from ...train.tasks.predictor import RawInputs
from ...train.tasks.vectors.predictor import WordVectors
from .explanation import ExplainOptions, Explanation

DEFAULT_WORD_COUNT = 200
MIN_WORD_COUNT = 4
MAX_WORD_COUNT = 2000
MIN_WORDS_WITHOUT_NEIGHBORS = 20  # a map of fewer words also shows their neighbors, for context


def explain_vectors(model: WordVectors, inputs: RawInputs, options: ExplainOptions) -> Explanation:
    """Return a map of the words in `inputs`, or else of the most frequent words of `model`.

    The layout is t-SNE (van der Maaten and Hinton, 2008), which preserves only local distances.
    """
    from sklearn.manifold import TSNE

    options.select_methods(["map"])
    words = _select_words(model, inputs, options)
    if len(words) > MAX_WORD_COUNT:
        raise ExemplaxError(f"A map holds up to {MAX_WORD_COUNT:,} words; got {len(words):,}.")
    vectors = model.embed(words, layer="words")
    is_known = np.isfinite(vectors[:, 0])
    known_words = list(compress(words, is_known))
    unknown_words = list(compress(words, ~is_known))
    if len(known_words) < MIN_WORD_COUNT:
        raise ExemplaxError(
            f"A map needs at least {MIN_WORD_COUNT} words that are in the vocabulary; "
            f"got {len(known_words)}."
        )
    tsne = TSNE(perplexity=min(15, (len(known_words) - 1) / 3), metric="cosine", random_state=0)
    coordinates = tsne.fit_transform(vectors[is_known])
    points = Series("", coordinates[:, 0].tolist(), coordinates[:, 1].tolist(), labels=known_words)
    title = "Nearby words are similar. Long distances are not meaningful."
    blocks: list[Block] = [Chart(title, "", [points], 1000, 700)]
    if unknown_words:
        blocks.append(f"Not in the vocabulary: {', '.join(unknown_words)}")
    arrays = {"map": coordinates, "words": np.array(known_words)}
    return Explanation([Section("Map", blocks)], arrays)


def _select_words(model: WordVectors, inputs: RawInputs, options: ExplainOptions) -> list[str]:
    requested = [word for line in options.read_lines(inputs) for word in line.texts[0].split()]
    words = list(dict.fromkeys(requested or model.words[:DEFAULT_WORD_COUNT]))
    if not requested or len(words) >= MIN_WORDS_WITHOUT_NEIGHBORS:
        return words
    neighbors = [
        neighbor.word for word in words if word in model for neighbor in model.similar(word)
    ]
    return list(dict.fromkeys([*words, *neighbors]))
