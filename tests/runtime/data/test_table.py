import numpy as np
import pytest

from onnxdiff.errors import OnnxdiffError
from onnxdiff.runtime.data import reading


@pytest.fixture
def read(base, tmp_path):
    def samples(content, inputs="float[n, 3] X"):
        (tmp_path / "data.csv").write_bytes(content.encode())
        return list(reading.samples(tmp_path / "data.csv", base(inputs)))

    return samples


@pytest.mark.parametrize(
    "content",
    [
        "1.5,-2,1200\n0.25,,3",
        "\ufeffa,b,c\r\n1.5,-2,1200\r\n\r\n0.25,NA,3\r\n,,\r\n",
        "sep=;\na;b;c\n1,5;-2;1.200\n0,25;;3\n",
        'Measurements,,\n\na, b, c\n1.5, \u22122, "1,200"\n.25, nan, 3e0',
        "a\tb\tc\t\n1.5\t-2\t1200\t\n0.25\t\t3\t\n",
        ",0,1,2\n0,1.5,-2,1200\n1,0.25,,3",
        "Id,a,b,c,Label\nx,1.5,-2,1200,cat\ny,0.25,,3,dog",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    (sample,) = read(content)
    expected = np.array([[1.5, -2, 1200], [0.25, np.nan, 3]], np.float32)
    np.testing.assert_array_equal(sample.make()["X"], expected, strict=True)


def test_columns_find_their_inputs_by_name(read):
    inputs = "string[n, 1] home_town, int64[n] age, float[n, 1] fare"
    (sample,) = read("Fare,survived,Age,Home Town\n7.25,0,22,Cork\n8,1,38.0,12", inputs)
    assert {name: value.tolist() for name, value in sample.make().items()} == {
        "home_town": [["Cork"], ["12"]],
        "age": [22, 38],
        "fare": [[7.25], [8]],
    }


def test_rows_come_in_batches_that_name_them(read):
    content = "a,b,c,d\n" + "1,2,3,4\n" * 35
    first, last = read(content, "float[n, 2, 2] X")
    assert (first.name, first.make()["X"].shape) == ("lines 2 to 33", (32, 2, 2))
    assert last.rows == ("line 34", "line 35", "line 36")
    last = read(content, "float[2, k] X")[-1]
    assert (last.rows, last.make()["X"].shape) == (("line 36",), (2, 4))


@pytest.mark.parametrize(
    ("content", "inputs", "cause"),
    [
        ("a,b,c\n", "float[n, 3] X", "holds no row of data"),
        ("a,b\n1,2", "float[n, 3] X", "has 2 columns of features, but the base takes 3"),
        ("a,b\n1,2\n3,4\n5", "float[n, 2] X", "line 4: has 1 cell, but the first row has 2"),
        ("a,b\n1,$2", "float[n, 2] X", r"line 2: '\$2' in column `b` is not a number"),
        ("a,b\n1,2.5", "int64[n, 2] X", "'2.5' in column `b` is not a whole number"),
        ("a;b\n1,234;2", "float[n, 2] X", "'1,234' may mark decimals or thousands"),
        ("a;b\n1,5;2.5", "float[n, 2] X", "'2.5' in column `b` is not a number with the file's"),
        ("a,c\n1,2", "float[n] a, float[n] b", "no column for the base's input `b`"),
    ],
)
def test_a_table_that_does_not_fit_is_refused_with_the_cause(read, content, inputs, cause):
    with pytest.raises(OnnxdiffError, match=f"data.csv.*{cause}"):
        [sample.make() for sample in read(content, inputs)]
