"""Listings of examples."""

from exemplax.train.data.examples import Example, Listing, report_unreadable
from exemplax.train.data.targets import Target


def test_listing_caches_targets_until_examples_change():
    listing = Listing([Example("first", None, "ant")])
    assert listing.targets is listing.targets
    listing.examples.append(Example("second", None, "bee"))
    assert listing.targets.to_list() == [Target("ant"), Target("bee")]
    listing.examples = [Example(name, None, "fly") for name in ("first", "second")]
    assert listing.get_labels() == ("fly",)


def test_report_unreadable_logs_name_and_reason(capsys):
    report_unreadable([(Example("a.jpg", None), "empty file")])
    log = capsys.readouterr().err
    assert "1 unreadable image" in log
    assert "a.jpg: empty file" in log
