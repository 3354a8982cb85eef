"""Names, fingerprints and runs that commit 750a33d saved remain valid."""

import json
import tarfile
from dataclasses import field, fields, make_dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from format_1_runs import RUNS, STEP_COUNT, run_case
from format_1_snapshot import (
    FAMILY_OPTIONS,
    describe_variables,
    fingerprint_checkpoint,
    get_parameters,
)
from helpers import assert_weights_equal, read_saved_weights

from exemplax.train import load
from exemplax.train.engine.weights import get_weights
from exemplax.train.pretrained.loading import compute_model_fingerprint
from exemplax.train.tasks.images.loading import read_image_model
from exemplax.train.tasks.text.loading import read_text_model
from exemplax.train.tasks.vectors.evaluation_sets import (
    Analogies,
    DocumentPairs,
    WordPairs,
    compute_evaluation_fingerprint,
)

TEST_DIRECTORY = Path(__file__).parent
SNAPSHOT = json.loads((TEST_DIRECTORY / "format-1-snapshot.json").read_bytes())
SAVED_MODELS = {
    "format-1": (read_image_model, "weights 9efd62a1241b4c78"),
    "tasks/text/format-1/lstm-lm": (read_text_model, "weights 456987d95155bd34"),
    "tasks/translation/format-1/reranked": (read_text_model, "weights 9ca33550ed4aefc7"),
}


@pytest.mark.parametrize("family", SNAPSHOT["parameters"])
def test_constructor_keeps_parameters_and_defaults(family):
    expected, actual = SNAPSHOT["parameters"][family], get_parameters(family)
    assert [parameter for parameter in actual if parameter in expected] == expected
    assert all("=" in parameter for parameter in actual if parameter not in expected)


@pytest.mark.parametrize("family", [name for name, cases in FAMILY_OPTIONS.items() if cases])
def test_module_keeps_variable_paths_shapes_and_order(family):
    actual = [describe_variables(family, options) for options in FAMILY_OPTIONS[family]]
    assert actual == SNAPSHOT["variables"][family]


@pytest.mark.parametrize("name", SNAPSHOT["fingerprints"])
def test_imported_checkpoint_keeps_fingerprint(name, tmp_path):
    assert fingerprint_checkpoint(name, tmp_path) == SNAPSHOT["fingerprints"][name]


def extend_record(record, **added_values):
    """Return `record` as an instance of a renamed class with two more fields, one of them first."""
    values = {item.name: getattr(record, item.name) for item in fields(record)}
    copied_fields = [
        (
            f.name,
            f.type,
            field(default=f.default, default_factory=f.default_factory, compare=f.compare),
        )
        for f in fields(record)
    ]
    added_fields = [("extra", int, 0), ("extra_items", list, field(default_factory=list))]
    record_class = make_dataclass(
        "Renamed", [added_fields[0], *copied_fields, added_fields[1]], kw_only=True
    )
    return record_class(**values, **added_values)


@pytest.mark.parametrize("path", SAVED_MODELS)
def test_fingerprint_ignores_class_name_format_version_and_added_defaults(path):
    describe_model, expected = SAVED_MODELS[path]
    description = describe_model(TEST_DIRECTORY / path)
    card = replace(description.card, format_version=99)
    assert compute_model_fingerprint(description) == expected
    assert compute_model_fingerprint(replace(description, card=extend_record(card))) == expected
    changed_cards = [extend_record(card, extra=1), extend_record(card, extra_items=[1])]
    fingerprints = {
        compute_model_fingerprint(replace(description, card=changed)) for changed in changed_cards
    }
    assert len(fingerprints - {expected}) == 2


@pytest.mark.parametrize("extra", [0, 1])
def test_fingerprint_includes_added_preprocessing_field_unless_default(extra):
    description = read_image_model(TEST_DIRECTORY / "format-1")
    preprocessing = extend_record(description.card.preprocessing, extra=extra)
    card = replace(description.card, preprocessing=preprocessing)
    is_unchanged = (
        compute_model_fingerprint(replace(description, card=card)) == SAVED_MODELS["format-1"][1]
    )
    assert is_unchanged == (extra == 0)


def test_question_sets_keep_fingerprint():
    question_sets = {
        "a": Analogies([["a", "b", "c", "é"]], ["s"]),
        "it's": WordPairs([["a", "b"]] * 1200, np.arange(1200) / 7),
        "d": DocumentPairs(["x", "y"], np.eye(2)),
    }
    assert compute_evaluation_fingerprint(question_sets) == "51467dba35485272"


@pytest.fixture(scope="module")
def archive_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format-1")
    with tarfile.open(TEST_DIRECTORY / "format-1-runs.tar.xz") as archive:
        archive.extractall(directory)
    return directory


def read_final_losses(run_directory):
    rows = map(json.loads, Path(run_directory, "log.jsonl").read_text().splitlines())
    final_rows = [row for row in rows if row["step"] == STEP_COUNT]
    return [value for row in final_rows for key, value in row.items() if key.endswith("loss")]


@pytest.mark.parametrize("name", RUNS)
class TestSavedRun:
    @pytest.fixture(autouse=True)
    def change_directory(self, archive_directory, monkeypatch):
        monkeypatch.chdir(archive_directory)

    def test_finished_run_is_not_trained_again(self, name, capsys):
        expected = json.loads(Path("finished", name, "metrics.json").read_bytes())
        assert run_case(name, f"finished/{name}").metrics == expected
        assert "already finished" in capsys.readouterr().err

    def test_finished_run_opens(self, name):
        model = load(f"finished/{name}")
        actual = model.tables.weights if name == "vectors" else get_weights(model.module)
        assert_weights_equal(actual, read_saved_weights(f"finished/{name}"))

    def test_interrupted_run_resumes_to_saved_result(self, name, capsys):
        (checkpoint,) = Path("interrupted", name, "checkpoints").iterdir()
        saved_step = int(checkpoint.name.removeprefix("step-"))
        run_case(name, f"interrupted/{name}")
        assert f"Resuming from step {saved_step} of {STEP_COUNT}" in capsys.readouterr().err
        actual, expected = (
            read_saved_weights(f"interrupted/{name}"),
            read_saved_weights(f"finished/{name}"),
        )
        assert actual.keys() == expected.keys()
        if name != "images-augmented":  # its random crop and RandAugment distributions differ
            if name == "images-finetuned":  # L-BFGS refits the head, to its stopping tolerance
                for path in ("head.kernel", "head.bias"):
                    np.testing.assert_allclose(actual.pop(path), expected.pop(path), atol=1e-2)
            assert_weights_equal(actual, expected, tolerance=1e-4)
            # The best weights may precede the interruption, so compare the last step too.
            expected_losses = read_final_losses(f"finished/{name}")
            assert expected_losses
            assert read_final_losses(f"interrupted/{name}") == pytest.approx(expected_losses, 1e-4)
