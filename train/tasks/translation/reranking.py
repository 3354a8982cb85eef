"""Noisy channel reranking: by Bayes' rule, the best y for x has the largest p(x | y) p(y)."""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ...common.progress import Progress
from ...data.text.pairs import Pairs, normalize_whitespace
from ...engine.checkpoints import CheckpointContents
from ...metrics.translation import compute_bleu, count_ngram_matches, create_bleu
from ..text.language_model import LanguageModel
from .predictor import TextTranslator
from .results import Translation
from .search_options import SearchOptions

type RerankingWeights = tuple[float, float, float]  # a, b and c in `RerankedTranslator`
type Features = Float[np.ndarray, "sources candidates 4"]

REVERSE_MODEL_DIRECTORY = "reverse"
LANGUAGE_MODEL_DIRECTORY = "language"
# The grid of the weights. A tie goes to the earlier value.
MODEL_WEIGHT_GRID = (0.0, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0, 1.5, 2.0)
LENGTH_WEIGHT_GRID = (0.0, 0.25, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.5, -1.0)
_ZERO_WEIGHTS = (0.0, 0.0, 0.0)
_BLEU_STATISTIC_COUNT = 10  # the length of a result of `count_ngram_matches`


class TuningResult(NamedTuple):
    weights: RerankingWeights
    initial_bleu: float
    tuned_bleu: float


@dataclass(eq=False, repr=False)
class RerankedTranslator(TextTranslator):
    """A translator that reranks its whole beam, with the weights (a, b, c) in `card.reranking`.

    A candidate y for the source x scores

        score(y) + (a log p(x | y) + b log p(y) + c length(y)) / length(x)

    Attributes:
        reverse_model: The model of p(x | y), if any.
        language_model: The model of p(y), if any.
    """

    reverse_model: TextTranslator | None = None
    language_model: LanguageModel | None = None

    def translate_segments(
        self, texts: list[str], seeds: list[int], options: SearchOptions, progress: Progress
    ) -> list[Translation]:
        whole_beam = replace(options, n_best=self.get_beam_width(options))
        translations = super().translate_segments(texts, seeds, whole_beam, progress)
        features = self._compute_features(translations)
        all_scores = _combine_features(features, self.card.reranking or _ZERO_WEIGHTS)
        reranked = []
        for translation, scores in zip(translations, all_scores, strict=True):
            candidates = [
                translation.candidates[index]._replace(score=float(scores[index]))
                for index in np.argsort(-scores, kind="stable")[: options.n_best]
                if index < len(translation.candidates)
            ]
            reranked.append(translation._replace(candidates=candidates))
        return reranked

    def tune_weights(self, pairs: Pairs) -> TuningResult:
        """Return the weights with the best BLEU on those of `pairs` that fit, by grid search."""
        forward_model = TextTranslator(
            self.card, self.lexicon, self.module, self.runtime, self.example_digests
        )
        pairs = pairs.take(np.flatnonzero(self.fits_context(pairs.sources)))
        whole_beam = SearchOptions(n_best=self.card.beam)
        translations = list(forward_model.translate_lines(pairs.sources, whole_beam))
        features = self._compute_features(translations)
        bleu = create_bleu(pairs.targets)
        statistics = np.zeros((*features.shape[:2], _BLEU_STATISTIC_COUNT), int)
        for row, translation, reference in zip(
            statistics, translations, pairs.targets, strict=True
        ):
            row[: len(translation.candidates)] = [
                count_ngram_matches(bleu, candidate.text, reference)
                for candidate in translation.candidates
            ]

        def compute_reranked_bleu(weights: RerankingWeights) -> float:
            best_indices = _combine_features(features, weights).argmax(1)
            return compute_bleu(statistics[np.arange(len(translations)), best_indices].sum(0))

        grid = product(
            MODEL_WEIGHT_GRID if self.reverse_model else (0.0,),
            MODEL_WEIGHT_GRID if self.language_model else (0.0,),
            LENGTH_WEIGHT_GRID,
        )
        weights = max(grid, key=compute_reranked_bleu)
        return TuningResult(
            weights, compute_reranked_bleu(_ZERO_WEIGHTS), compute_reranked_bleu(weights)
        )

    def get_contents(self) -> CheckpointContents:
        contents = dict(super().get_contents())
        for directory, model in (
            (REVERSE_MODEL_DIRECTORY, self.reverse_model),
            (LANGUAGE_MODEL_DIRECTORY, self.language_model),
        ):
            if model:
                for name, content in model.get_contents().items():
                    contents[f"{directory}/{name}"] = content
        return contents

    def _compute_features(self, translations: list[Translation]) -> Features:
        """Return each candidate's score and its three terms to weight. Padding scores -inf."""
        candidate_counts = np.array([len(item.candidates) for item in translations], int)
        max_count = candidate_counts.max(initial=1)
        features = np.tile([-np.inf, 0, 0, 0], (len(translations), max_count, 1))
        candidates = [candidate for item in translations for candidate in item.candidates]
        if not candidates:
            return features
        sources = [
            normalize_whitespace(item.source) for item in translations for _ in item.candidates
        ]
        texts = [candidate.text for candidate in candidates]
        terms = np.array([(candidate.score, 0, 0, candidate.tokens) for candidate in candidates])
        if self.reverse_model:
            terms[:, 1] = self.reverse_model.log_probabilities(texts, sources)
        if self.language_model:
            terms[:, 2] = self.language_model.log_probabilities(texts)
        terms[:, 1:] /= 1 + self.lexicon.encode(sources).tokens.sizes[:, None]
        features[np.arange(max_count) < candidate_counts[:, None]] = terms
        return features


def _combine_features(
    features: Features, weights: RerankingWeights
) -> Float[np.ndarray, "sources candidates"]:
    return features[..., 0] + features[..., 1:] @ weights
