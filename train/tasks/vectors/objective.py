"""The word prediction objective, and construction of the model."""

import numpy as np
from flax import nnx

from ....models.registry import VECTOR_MODELS, import_family_class
from ....models.text.word2vec import WordPredictor
from ...engine.checkpoints import CheckpointContents
from ...engine.sparse import Updates
from .batches import WordBatches
from .tables import SavedSettings, VectorTables


def build_module(settings: SavedSettings, vocabulary_size: int, **row_counts: int) -> WordPredictor:
    """Return a newly initialized model.

    Args:
        settings: The model's name, its options and the seed.
        vocabulary_size: The number of words.
        **row_counts: The number of `documents` and of `buckets`, for a model that has them.
    """
    entry = VECTOR_MODELS[settings["model"]]
    values = settings | row_counts
    options = {key: values[key] for key in entry.options}
    module_class = import_family_class(entry.family)
    return module_class(vocabulary_size, **options, rngs=nnx.Rngs(settings["seed"]))


class WordPrediction:
    """The training loop's source of batches.

    No text is held out. The logged loss is computed on each batch before it is trained on.
    """

    def __init__(self, batches: WordBatches, tables: VectorTables) -> None:
        self._batches = batches
        self._tables = tables
        self.steps_per_epoch = batches.steps_per_epoch

    def load_batch(self, step: int, rows: np.ndarray) -> Updates:
        return self._batches(step, rows)

    def get_model_files(self) -> CheckpointContents:
        return self._tables.to_files()
