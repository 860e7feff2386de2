"""Files that hold several recordings, or name their own classes."""

import numpy as np
import pandas as pd
import pytest

from gearjax import InputError
from gearjax.datasets.folder import folder


@pytest.fixture
def save(tmp_path, random):
    def labelled(name, *labels):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        table = dict(x=random.normal(size=200 * len(labels)), label=np.repeat(labels, 200))
        pd.DataFrame(table).to_csv(path, index=False)
        return path

    return labelled


@pytest.fixture
def workbook(tmp_path, random):
    def with_sheets(name, *sheets):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        with pd.ExcelWriter(path) as book:
            for sheet in sheets:
                table = pd.DataFrame(dict(x=random.normal(size=80)))
                table.to_excel(book, sheet_name=sheet, index=False)
        return path

    return with_sheets


def labels(root):
    found = folder(str(root))
    assert len({x.name for x in found}) == len(found)
    return " ".join(f"{x.label}:{x.split}" if x.split else x.label for x in found)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"all.csv": ["good", "worn", "good"]}, "good worn good"),
        ({"1.csv": ["good", "worn"], "2.csv": ["worn"]}, "good worn worn"),
        ({"1.csv": ["good"], "2.csv": ["worn"]}, "good worn"),
        ({"good.csv": [0], "worn.csv": [1]}, "good worn"),
        ({"1.csv": [0], "2.csv": [0], "3.csv": [1]}, "0 0 1"),
        ({"good/1.csv": [0], "inner/1.csv": [1], "outer/1.csv": [1]}, "good inner outer"),
        ({"train.csv": [0, 1], "test.csv": [1, 0]}, "1:test 0:test 0:train 1:train"),
    ],
)
def test_a_label_column(tmp_path, save, files, expected):
    for name, held in files.items():
        save(name, *held)
    assert labels(tmp_path) == expected


def test_one_file_or_a_manifest_without_labels(tmp_path, save):
    assert labels(save("day/1.csv", "good", "worn")) == "good worn"
    (tmp_path / "list.csv").write_text("file,rate\nday/1.csv,500")
    assert labels(tmp_path / "list.csv") == "good worn"
    assert {x.sample_rate for x in folder(str(tmp_path / "list.csv"))} == {500}


def test_labels_that_cut_across_the_folders_are_refused(tmp_path, save):
    for day in ("monday", "tuesday"):
        save(f"{day}/1.csv", "good")
        save(f"{day}/2.csv", "worn")
    with pytest.raises(InputError, match=r"given the class monday.*says good, worn"):
        folder(str(tmp_path))


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"all.xlsx": ["normal", "ir007", "ir014"]}, "normal ir007 ir014"),
        ({"good.xlsx": ["Sheet1", "Sheet2"], "worn.xlsx": ["Sheet1"]}, "good good worn"),
        ({"good/1.xlsx": ["early", "late"], "worn/1.xlsx": ["late"]}, "good good worn"),
        (dict.fromkeys(["a.xlsx", "b.xlsx"], ("test", "train")), "a:test a:train b:test b:train"),
    ],
)
def test_sheets(tmp_path, workbook, files, expected):
    for name, sheets in files.items():
        workbook(name, *sheets)
    assert labels(tmp_path) == expected


def test_sheets_that_could_be_classes_are_refused_beside_other_files(tmp_path, workbook):
    for day in ("monday", "tuesday"):
        workbook(f"{day}.xlsx", "good", "worn")
    with pytest.raises(InputError, match="could be monday or a name such as good"):
        folder(str(tmp_path))
