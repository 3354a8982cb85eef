"""Selecting the data sheet of a workbook."""

import pytest
import xlsxwriter
from sentences import create_reviews
from table_files import read_cells, read_rows, summarize, write_workbook

from exemplax.train import ExemplaxError, check

HEADER = ["text", "label"]
REVIEW_ROWS = [(f"{text} {index}", label) for index, (text, label) in enumerate(create_reviews(40))]


def test_second_sheet_with_same_header_is_rejected(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        for _ in range(2):
            workbook.add_worksheet().write_row(0, 0, ["path", "label"])
    with pytest.raises(ExemplaxError, match="'Sheet1', 'Sheet2'"):
        read_cells(tmp_path / "a.xlsx")


@pytest.mark.parametrize("header", [[], [["review", "verdict"]], [HEADER]])
def test_second_sheet_of_data_is_rejected(tmp_path, header):
    sheets = {"January": [HEADER, *REVIEW_ROWS[:10]], "February": [*header, *REVIEW_ROWS[10:]]}
    with pytest.raises(ExemplaxError, match="February"):
        check(write_workbook(tmp_path / "a.xlsx", sheets))


def test_codebooks_and_hidden_sheets_are_skipped(tmp_path):
    sheets = {
        "Columns": [["name", "meaning"], ["text", "A review"], ["label", "Its verdict"]],
        "Data": [HEADER, *REVIEW_ROWS],
        "Classes": [["label", "meaning"], ["good", "Liked"], ["bad", "Disliked"]],
        "Old": [HEADER, *REVIEW_ROWS, *REVIEW_ROWS],
    }
    path = write_workbook(tmp_path / "a.xlsx", sheets, hidden=["Old"])
    assert read_rows(path) == REVIEW_ROWS
    assert summarize(path)["left_out"]["train"] == {"hidden sheets": 1, "sheets of notes": 2}
