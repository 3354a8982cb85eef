"""Matching a data set's labels to a model's classes."""

from exemplax.train.data.images import imagenet
from exemplax.train.data.labels import match_labels


def test_imagenet_labels_match_by_synset_name_or_index():
    expected = {
        "n01443537": 1,
        "n01443537_goldfish": 1,
        "great_white_shark": 2,
        "10": 10,
        "2": 2,
        "n03126707": 517,
        "crane": 1000,  # two classes have this name, so it matches neither
    }
    indices, names = match_labels(expected, imagenet.get_short_names())
    assert indices.tolist() == list(expected.values())
    assert names[1000:] == ["crane"]


def test_numeric_labels_match_by_name_and_not_by_position():
    labels = [str(number) for number in range(12)]
    classes = sorted(labels)
    indices, _ = match_labels(labels, classes)
    assert [classes[index] for index in indices] == labels
