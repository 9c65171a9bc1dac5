import numpy as np
import pytest
import soundfile
from PIL import ExifTags, Image

from onnxdiff.errors import OnnxdiffError
from onnxdiff.runtime.data import reading

CONFIG = "preprocessor_config.json"
PICTURES = {  # as docs/data.md gives it
    "image_processor_type": "ViTImageProcessor",
    "size": {"height": 4, "width": 6},
    "image_mean": [0.5, 0.5, 0.5],
    "image_std": [0.5, 0.5, 0.5],
}
SOUND = {
    "feature_extractor_type": "Wav2Vec2FeatureExtractor",
    "sampling_rate": 8000,
    "do_normalize": False,
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def tone(rate, seconds=1.0):
    return 0.5 * np.sin(2 * np.pi * 100 * np.arange(round(rate * seconds)) / rate)


def test_images_of_every_mode_are_normalized_and_strays_skipped(base, feeds, folder):
    (folder / "cats").mkdir()
    Image.new("RGB", (9, 9), (51, 51, 51)).save(folder / "10.BMP")
    Image.new("RGBA", (5, 7), (51, 51, 51, 255)).save(folder / "2.png")
    Image.new("L", (3, 3), 51).save(folder / "cats/grey.PNG")
    Image.new("I;16", (8, 8), 51 * 257).save(folder / "deep.png")
    for stray in ("._2.png", "labels.txt", "Thumbs.db"):
        (folder / stray).write_text("stray")
    found = feeds(folder, base("float[n, 3, h, w] x", files={CONFIG: PICTURES}))
    assert list(found) == ["2.png", "10.BMP", "cats/grey.PNG", "deep.png"]
    for feed in found.values():
        np.testing.assert_allclose(feed["x"], np.full((1, 3, 4, 6), -0.6), rtol=1e-5)


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        ("1, 3, 8, 10", (1, 3, 8, 10)),
        ("n, 3, 5, w", (1, 3, 5, 10)),
        ("n, 8, 10, 3", (1, 8, 10, 3)),
        ("3, 4, 6", (3, 4, 6)),
    ],
)
def test_an_image_takes_the_size_and_layout_of_the_input(base, feeds, folder, declared, shape):
    Image.new("RGB", (40, 20), "red").save(folder / "a.png")
    pixels = feeds(folder, base(f"float[{declared}] x", files={CONFIG: PICTURES}))["a.png"]["x"]
    assert pixels.shape == shape
    assert np.moveaxis(pixels, shape.index(3), 0).reshape(3, -1)[:, 0].tolist() == [1, -1, -1]


def test_a_grey_model_gets_one_channel(base, feeds, folder):
    Image.new("RGB", (9, 9), "white").save(folder / "a.png")
    config = PICTURES | {"image_mean": [0.0], "image_std": [0.5]}
    pixels = feeds(folder, base("float[n, 1, 4, 6] x", files={CONFIG: config}))["a.png"]["x"]
    np.testing.assert_allclose(pixels, np.full((1, 1, 4, 6), 2.0))


def test_a_photograph_is_turned_upright(base, feeds, folder):
    upright = Image.fromarray(np.arange(72, dtype=np.uint8).reshape(4, 6, 3))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.save(folder / "a.png")
    upright.rotate(90, expand=True).save(folder / "b.png", exif=exif)
    found = feeds(folder, base("float[n, 3, h, w] x", files={CONFIG: PICTURES}))
    np.testing.assert_array_equal(found["a.png"]["x"], found["b.png"]["x"])


def test_sound_is_mixed_down_and_resampled(base, feeds, folder):
    soundfile.write(folder / "a.WAV", np.stack([tone(44100) * 1.5, tone(44100) * 0.5], 1), 44100)
    soundfile.write(folder / "b.flac", tone(8000), 8000)
    Image.new("RGB", (2, 2)).save(folder / "cover.jpg")
    found = feeds(folder, base("float[n, t] wave, int64[n] lengths", files={CONFIG: SOUND}))
    assert list(found) == ["a.WAV", "b.flac"]
    for feed in found.values():
        np.testing.assert_allclose(feed["wave"][0, 50:-50], tone(8000)[50:-50], atol=2e-3)
        assert feed["lengths"].tolist() == [8000]


def test_an_old_configuration_that_names_no_extractor_asks_for_the_models(base, feeds, folder):
    soundfile.write(folder / "a.wav", tone(8000), 8000)
    with pytest.raises(OnnxdiffError, match=r"Add the model's config\.json"):
        feeds(folder, base("float[n, t] wave", files={CONFIG: {"sampling_rate": 8000}}))


def test_a_long_recording_comes_in_pieces(base, feeds, folder):
    soundfile.write(folder / "a.wav", tone(8000, 60.2), 8000)
    found = feeds(folder, base("float[n, t] wave", files={CONFIG: SOUND}))
    assert list(found) == ["a.wav at 0 s", "a.wav at 30 s"]


def test_a_short_recording_is_padded_to_a_fixed_length(base, feeds, folder):
    soundfile.write(folder / "a.wav", tone(8000, 0.5), 8000)
    model = base("float[1, 1, 8000] wave, float[1, 4] state", files={CONFIG: SOUND})
    wave = feeds(folder, model, carried=["state"])["a.wav"]["wave"]
    assert wave.shape == (1, 1, 8000) and wave[..., :4000].any() and not wave[..., 4000:].any()


@pytest.mark.parametrize(
    ("name", "config", "cause"),
    [
        ("a.jpg", PICTURES, "a.jpg: cannot be read as an image"),
        ("a.m4a", SOUND, "a.m4a: cannot be read as audio"),
        ("a.wav", PICTURES, "preprocessing for audio does not load"),
        ("a.pdf", PICTURES, "holds no image, no audio"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(base, feeds, folder, name, config, cause):
    (folder / name).write_text("<html>")
    with pytest.raises(OnnxdiffError, match=cause):
        feeds(folder, base("float[n, 3, h, w] x", files={CONFIG: config}))


def test_a_named_processor_wins_over_the_one_beside_the_base(base, feeds, folder):
    Image.new("RGB", (2, 2)).save(folder / "a.png")
    (folder / CONFIG).write_text('{"image_processor_type": "ViTImageProcessor", "size": 8}')
    model = base("float[n, 3, h, w] x", files={CONFIG: PICTURES})
    assert feeds(folder, model, folder)["a.png"]["x"].shape == (1, 3, 8, 8)
    assert reading.files(folder) == [folder / "a.png"]
