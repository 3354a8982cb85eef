"""Multi-label image classification, from a table to predictions."""

import pytest
from helpers import create_scene
from PIL import Image

from exemplax.train import ExemplaxError, check, finetune, fit

COLORS = ("red", "green", "blue")


def write_table(directory, first_index, row_count, format_labels=";".join):
    """Write images that have a stripe of each color whose bit is set in their index."""
    rows = ["path,labels"]
    for index in range(first_index, first_index + row_count):
        pixels = create_scene(index, (32, 32)) // 3
        channels = [channel for channel in range(3) if index >> channel & 1]
        for channel in channels:
            pixels[10 * channel : 10 * channel + 10, :, channel] = 255
        Image.fromarray(pixels).save(directory / f"{index}.png")
        rows.append(f'{index}.png,"{format_labels([COLORS[channel] for channel in channels])}"')
    table = directory / f"from-{first_index}.csv"
    table.write_text("\n".join(rows))
    return table


@pytest.mark.parametrize(
    "format_labels", [" ; ".join, str, lambda labels: ";".join(labels[::-1] * 2) + ";"]
)
def test_label_lists_are_split_only_with_explicit_separator(tmp_path, format_labels):
    table = write_table(tmp_path, 0, 8, format_labels)
    data = check(table, label_separator=";", valid_fraction=0)
    assert data.classes == ("blue", "green", "red")
    expected = [[bool(index >> channel & 1) for channel in (2, 1, 0)] for index in range(8)]
    assert data.targets.tolist() == expected
    with pytest.raises(ExemplaxError, match="--label-separator ';'"):
        check(table)
    assert len(check(table, label_separator="", valid_fraction=0).classes) >= 7


@pytest.mark.parametrize(
    "format_labels",
    [
        lambda labels: str(tuple(labels)),
        lambda labels: str(set(labels)),
        lambda labels: f"[{', '.join(labels)}]",
    ],
)
def test_brackets_are_stripped_from_label_lists(tmp_path, format_labels):
    data = check(write_table(tmp_path, 0, 8, format_labels), label_separator=";", valid_fraction=0)
    assert (data.classes, data.targets.sum()) == (("blue", "green", "red"), 12)


def test_multi_hot_vector_is_rejected_as_label_list(tmp_path):
    table = write_table(tmp_path, 0, 8, lambda labels: [int(color in labels) for color in COLORS])
    with pytest.raises(ExemplaxError, match=r"from-0\.csv.*\[0, 0, 0\]"):
        check(table, label_separator=",")


@pytest.mark.parametrize("from_scratch", [False, True])
def test_multi_label_training_and_prediction(checkpoint, exemplax, tmp_path, from_scratch):
    train, test = write_table(tmp_path, 0, 96), write_table(tmp_path, 200, 24)
    options = {"test": test, "label_separator": ";", "out": tmp_path / "run"}
    if from_scratch:
        run = fit(train, model="mlp", epochs=10, **options)
    else:
        run = finetune(train, source=checkpoint, **options)
    assert run.metrics["test"]["micro_f1"] > 0.9
    assert run.model.evaluate(test)["micro_f1"] == run.metrics["test"]["micro_f1"]
    no_labels, two_labels = run.model.predict([tmp_path / "200.png", tmp_path / "205.png"])
    assert no_labels.label == ""
    assert (two_labels.label, two_labels.labels) == ("blue;red", ("blue", "red"))
    assert "Mean average precision" in exemplax("evaluate", run.path, test)
