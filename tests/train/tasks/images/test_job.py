"""An image job's dry run, and how long it keeps its source model and data in memory."""

import gc
import tomllib
import weakref

from exemplax.train import finetune
from exemplax.train.config.parsing import parse_settings
from exemplax.train.tasks.images import job


def test_dry_run_prints_recipe_and_plan_and_writes_nothing(photos, exemplax, tmp_path, monkeypatch):
    monkeypatch.setattr("exemplax.train.engine.plan.MEASUREMENT_SECONDS", 0.01)
    options = ["--recipe", "emnist-letters", "--batch-size", 19, "--out", "run", "--dry-run"]
    output = exemplax("train", photos, *options)
    assert parse_settings(tomllib.loads(output)).model == "lenet"
    plan = dict(line[2:].split(": ") for line in output.splitlines() if line.startswith("# "))
    assert (plan["Batch"], plan["Steps"]) == ("19 images", "45")
    rates = {
        key: float(plan[key.title()].split()[0].replace(",", "")) for key in ("loader", "model")
    }
    assert min(rates, key=rates.get) in plan["Limit"]
    assert plan.keys() >= {"Memory", "Estimated time"}
    assert not (tmp_path / "run").exists()


def test_source_is_freed_before_training_and_data_after_run(
    photos, checkpoint, tmp_path, monkeypatch
):
    references = {}
    replace_head, finetune_classifier = job.replace_head, job.finetune_classifier

    def record_source(source, *arguments):
        references["source"] = weakref.ref(source)
        return replace_head(source, *arguments)

    def record_data(model, data, *arguments):
        assert references["source"]() is None
        references["images"] = weakref.ref(data.images)
        return finetune_classifier(model, data, *arguments)

    monkeypatch.setattr(job, "replace_head", record_source)
    monkeypatch.setattr(job, "finetune_classifier", record_data)
    run = finetune(photos, source=checkpoint, strategy="head", out=tmp_path)
    gc.collect()
    assert references["images"]() is None
    assert run.metrics["valid"]
