import numpy as np
import pytest

from onnxdiff.errors import OnnxdiffError
from onnxdiff.runtime.data import reading, tokens

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "sat"]
BERT = "int64[b, s] input_ids, int64[b, s] attention_mask, int64[b, s] token_type_ids"


@pytest.fixture
def reader(base, tmp_path):
    def build(inputs=BERT, ids="input_ids", rows=8, **config):
        (tmp_path / "vocab.txt").write_text("\n".join(WORDS))
        files = {"config.json": {"model_type": "bert", **config}}
        return base(inputs, f"e = Gather(table, {ids})", files, table=np.zeros((rows, 2)))

    return build


def written(tmp_path, content, name="data.txt"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


def test_lines_are_named_and_tokenized_whatever_the_editor(reader, feeds, tmp_path):
    found = feeds(written(tmp_path, "\ufeffthe cat\r\n \r\nsat \r\n", "DATA.TXT"), reader())
    assert list(found) == ["line 1", "line 3"]
    assert {name: value.tolist() for name, value in found["line 1"].items()} == {
        "input_ids": [[2, 5, 6, 3]],
        "attention_mask": [[1, 1, 1, 1]],
        "token_type_ids": [[0, 0, 0, 0]],
    }


def test_a_pair_fills_inputs_of_other_names_and_fixed_sizes(reader, feeds, tmp_path):
    inputs = "int32[2, 6] segment_ids, float[2, 6] mask, int32[2, 6] words, int64[2, 6] positions"
    path = written(tmp_path, '{"id": 1, "text": "cat", "text_pair": "sat"}', "data.jsonl")
    feed = feeds(path, reader(inputs, "words"))["line 1"]
    assert feed["words"].tolist() == [[2, 6, 3, 7, 3, 0]] * 2
    assert feed["segment_ids"][0].tolist() == [0, 0, 0, 1, 1, 0]
    assert feed["mask"][0].tolist() == [1, 1, 1, 1, 1, 0]
    assert feed["positions"][1].tolist() == list(range(6))
    assert (feed["words"].dtype, feed["mask"].dtype) == (np.int32, np.float32)


def test_text_is_cut_to_the_context_and_to_what_the_candidate_fixes(reader, feeds, tmp_path):
    path, base = written(tmp_path, "cat " * 50), reader(max_position_embeddings=5)
    assert feeds(path, base)["line 1"]["input_ids"].tolist() == [[2, 6, 6, 6, 3]]
    assert feeds(path, base, frozen={"input_ids:1": 3})["line 1"]["input_ids"].shape == (1, 3)


def test_a_model_of_strings_needs_no_tokenizer(base, feeds, tmp_path):
    feed = feeds(written(tmp_path, "the cat"), base("string[n] review"))["line 1"]
    assert feed["review"].tolist() == ["the cat"]


def test_a_tokenizer_encodes_and_decodes(reader):
    tokenizer = tokens.require(model := reader(), None)
    assert tokenizer.encode("the cat") == [2, 5, 6, 3]
    assert tokenizer.decode([5, 6]) == "the cat"
    assert tokens.decoding(model, None)([2, 5, 6]) == tokenizer.decode([2, 5, 6])


def test_no_tokenizer_is_an_error_only_where_one_is_needed(base, feeds, tmp_path):
    bare = base(BERT)
    assert tokens.decoding(bare, None) is None
    with pytest.raises(OnnxdiffError, match=r"tokenizer\.json.*`--processor`"):
        feeds(written(tmp_path, "cat"), bare)
    with pytest.raises(OnnxdiffError, match="there is none in org/repo"):
        tokens.decoding(bare, type(tmp_path)("org/repo"))


def test_a_broken_tokenizer_is_an_error_only_if_the_user_named_it(base, tmp_path):
    (tmp_path / "tokenizer.json").write_text("{")
    model = base(BERT)
    assert tokens.decoding(model, None) is None
    with pytest.raises(OnnxdiffError, match=r"tokenizer\.json: does not load"):
        tokens.decoding(model, tmp_path)


def test_a_repositorys_code_is_not_run(base, feeds, tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    model = base(BERT, files={"tokenizer_config.json": config, "vocab.json": {}})
    with pytest.raises(OnnxdiffError, match="never runs"):
        feeds(written(tmp_path, "cat"), model)
    assert not (tmp_path / "ran").exists()


def test_a_tokenizer_of_another_model_is_refused(reader, feeds, tmp_path):
    with pytest.raises(OnnxdiffError, match="gives the id 7, but the base knows only 6"):
        feeds(written(tmp_path, "sat"), reader(rows=6))


def test_an_input_that_text_cannot_fill_is_named(reader, feeds, tmp_path):
    with pytest.raises(OnnxdiffError, match=r"`encoder_hidden_states`.*FILE\.py:FUNCTION"):
        feeds(written(tmp_path, "cat"), reader(f"{BERT}, float[b, n, 4] encoder_hidden_states"))


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("\n\n", "a.txt", "holds no text"),
        ("café".encode("cp1252"), "a.txt", "not UTF-8"),
        ("cat".encode("utf-16-le"), "a.txt", "not UTF-8"),
        ('{"text": "a"}\n{"text": ', "a.jsonl", "line 2: is not JSON"),
        ('{"prompt": "a"}', "a.jsonl", "has no `text`, only `prompt`"),
        ('{"text": 3}', "a.jsonl", "`text` is not a string"),
    ],
)
def test_bad_text_is_refused_with_its_cause(tmp_path, content, name, cause):
    with pytest.raises(OnnxdiffError, match=f"{name}.*{cause}"):
        list(reading.texts(written(tmp_path, content, name)))
