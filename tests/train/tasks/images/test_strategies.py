"""The fine-tuning strategies `head`, `last`, `all` and `auto`."""

import json
import re

import numpy as np
from helpers import CLASSES, assert_weights_equal, create_photo, read_saved_weights

from exemplax.train import finetune
from exemplax.train.engine.weights import get_weights
from exemplax.train.tasks.images import defaults, strategies

UNSEEN_EXAMPLES = [
    (create_photo(label, seed), name)
    for label, name in enumerate(CLASSES)
    for seed in range(100, 110)
]


def test_last_starts_from_probe_and_tunes_last_stages_only(finished, photos, tmp_path):
    options = {"strategy": "last", "steps": 1, "augment": {"translation": 0}}
    run = finetune(photos, source=finished, out=tmp_path, **options)
    initial, tuned = get_weights(finished.model.module), read_saved_weights(run)
    changed_layers = {
        name.split(".")[0] for name in initial if (initial[name] != tuned[name]).any()
    }
    assert changed_layers == {"stage1", "stage2", "head"}
    first_row = json.loads((tmp_path / "log.jsonl").read_text().splitlines()[0])
    assert first_row["loss"] < np.log(3) / 3

    recipe = tmp_path / "config.toml"  # it must not record the stages that `last` froze
    run = finetune(photos, recipe=recipe, strategy="all", batch_size=8, out=tmp_path / "all")
    assert (read_saved_weights(run)["stem.conv.kernel"] != initial["stem.conv.kernel"]).any()


def test_validation_overlap_with_source_training_data_is_logged(finished, photos, tmp_path, capsys):
    run = finetune(UNSEEN_EXAMPLES, source=finished, valid=photos, strategy="head", out=tmp_path)
    trained_count = 60 - finished.metrics["valid"]["examples"]
    assert re.search(rf"\b{trained_count} .*validation.*source", capsys.readouterr().err)
    assert set(run.model.example_digests.valid) == set(finished.model.example_digests.valid)


def test_auto_keeps_linear_probe_if_tuning_scores_worse(
    finished, photos, checkpoint, tmp_path, monkeypatch, capsys
):
    def zero_first_kernel(module, *_):
        weights = get_weights(module)
        return weights | {"stem.conv.kernel": np.zeros_like(weights["stem.conv.kernel"])}

    monkeypatch.setattr(defaults, "HEAD_ONLY_MIN_ACCURACY", 2)
    monkeypatch.setattr(defaults, "MIN_TUNING_IMAGES_PER_CLASS", 1)
    monkeypatch.setattr(strategies, "train_module", zero_first_kernel)
    run = finetune(photos, source=checkpoint, out=tmp_path)
    assert (run.settings.strategy, run.settings.fall_back_to_head) == ("last", True)
    output = capsys.readouterr().err
    assert "Strategy last" in output
    assert "linear probe is kept" in output
    assert_weights_equal(read_saved_weights(run), read_saved_weights(finished))


def test_finetune_accepts_one_image_per_class(checkpoint, tmp_path, capsys):
    examples = UNSEEN_EXAMPLES[::10]
    run = finetune(examples, source=checkpoint, out=tmp_path)
    assert run.metrics == {"valid": {}}
    assert "no validation" in capsys.readouterr().err
    assert run.model.evaluate(examples)["accuracy"] == 1
