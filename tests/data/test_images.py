import shutil
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from tlflow.base.errors import TlflowError
from tlflow.data import DataConfig, ImageConfig, load_dataset, load_preprocessing

PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)


@pytest.fixture
def folder(tmp_path):
    def save(images, **options):
        for name, pixels in images.items():
            (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / "images" / name, **options)
        return str(tmp_path / "images")

    return save


def test_subfolders_are_sorted_classes_and_clutter_is_skipped(folder, write, batch, tmp_path):
    path = folder({"dog/1.PNG": PIXELS, "cat/deep/1.bmp": 255 - PIXELS, "cat/2.png": PIXELS[..., 0]})
    for clutter in ("cat/._2.png", ".DS_Store", "__MACOSX/cat/2.png", "cat/@eaDir/2.png/small.jpg", "dog/notes.txt"):
        write(f"images/{clutter}", "clutter")
    (tmp_path / "images/dog/loop").symlink_to(path)
    dataset = load_dataset(DataConfig(path), "classes")
    given = batch(dataset.train)
    assert dataset.preprocessing.classes == ["cat", "dog"] and given["y"].tolist() == [0, 0, 1]
    assert np.allclose(given["x"].transpose(0, 2, 3, 1) * 255, [PIXELS[..., [0, 0, 0]], 255 - PIXELS, PIXELS])
    assert dataset.warnings == ["skipping 1 other file, such as notes.txt"]
    dataset.preprocessing.save(tmp_path)
    assert load_preprocessing(tmp_path) == dataset.preprocessing


DEEP = np.random.default_rng(0).integers(65536, size=(4, 6, 3), dtype=np.uint16)


def deep_png(samples):
    """Pillow cannot write colours of 16 bits."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, channels = samples.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    lines = zlib.compress(b"".join(b"\0" + line.astype(">u2").tobytes() for line in samples))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", lines) + chunk(b"IEND", b"")


@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_are_all_kept(folder, write, batch, channels):
    samples, shallow = DEEP[..., :channels], PIXELS[..., :channels]
    path = folder({"b/1.png": shallow.squeeze()})
    write("images/a/1.png", deep_png(samples))
    write("images/a/2.png", deep_png(np.dstack([samples, np.full((4, 6), 13107)])))
    expected = np.stack([samples / 65535, 0.2 * samples / 65535 + 0.8, shallow / 255]).transpose(0, 3, 1, 2)
    assert np.allclose(batch(load_dataset(DataConfig(path), "classes").train)["x"], expected, rtol=0, atol=1e-6)
    cropped = load_dataset(DataConfig(path, image=ImageConfig(size=4)), "classes").train
    assert np.allclose(batch(cropped)["x"], expected[..., 1:5], rtol=0, atol=1e-6)


def test_a_model_of_eight_bits_says_that_it_drops_the_rest(folder):
    grey = DEEP[..., 0]
    path = folder({"a/1.png": PIXELS[..., 0], "b/1.png": PIXELS[..., 0]})
    fitted = load_dataset(DataConfig(path), "classes").preprocessing
    later = fitted.read(folder({"b/2.tif": grey, "b/3.pgm": grey}))
    assert later.arrays["x.x"][2:, 0].tolist() == [(grey >> 8).tolist()] * 2
    assert "low bits of 2 16-bit images" in later.warnings[0]


@pytest.mark.parametrize("name", ["1.png", "1.tif"])
def test_each_orientation_is_undone_as_pillow_undoes_it(folder, name):
    exif = Image.Exif()
    for exif[0x0112] in range(1, 9):
        path = folder({name: PIXELS}, exif=exif)
        upright = np.asarray(ImageOps.exif_transpose(Image.open(f"{path}/{name}")))
        assert np.array_equal(load_dataset(DataConfig(path), "any").train.arrays["x.x"][0].transpose(1, 2, 0), upright)


def test_a_mistyped_tag_does_not_hide_the_orientation(folder):
    turned, resolution_as_text = struct.pack("<HHII", 0x0112, 3, 1, 6), struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + turned + resolution_as_text + bytes(4)
    folder({"a/1.png": np.rot90(PIXELS)}, exif=exif)
    split = load_dataset(DataConfig(folder({"b/1.png": PIXELS}, exif=b"Exif\0\0damaged")), "classes").train
    assert (split.arrays["x.x"] == PIXELS.transpose(2, 0, 1)).all()


def test_photos_are_turned_upright_and_cropped_about_the_middle(folder):
    exif = Image.Exif()
    exif[0x0112] = 6  # shown after a quarter turn clockwise
    folder({"a/1.png": np.rot90(PIXELS)}, exif=exif)
    split = load_dataset(DataConfig(folder({"b/1.png": PIXELS}), image=ImageConfig(size=4)), "classes").train
    assert (split.arrays["x.x"] == PIXELS[:, 1:5].transpose(2, 0, 1)).all()


def test_the_fingerprint_survives_a_copy_but_not_an_edit(folder, tmp_path):
    path = folder({"a/1.png": PIXELS, "b/1.png": PIXELS})
    before = load_dataset(DataConfig(path), "classes").fingerprints
    assert load_dataset(DataConfig(str(shutil.copytree(path, tmp_path / "copy"))), "classes").fingerprints == before
    assert load_dataset(DataConfig(folder({"b/1.png": PIXELS // 2})), "classes").fingerprints != before


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b/2.png", PIXELS[:3], "2.png: this image is 6 by 3, but 1.png is 6 by 4; set `data.image.size`"),
        ("loose.png", PIXELS, "loose.png: this image is in no class's subfolder"),
        ("b/2.jpg", "<html>", "2.jpg: cannot read this image"),
    ],
)
def test_a_faulty_image_is_named(folder, write, name, content, message):
    path = folder({"a/1.png": PIXELS, "b/1.png": PIXELS})
    write(f"images/{name}", content) if isinstance(content, str) else folder({name: content})
    with pytest.raises(TlflowError, match=message):
        load_dataset(DataConfig(path), "classes")


def test_splits_are_not_classes_and_a_class_is_not_lost_in_silence(folder, write):
    path = folder({f"{part}/1.png": PIXELS for part in ("train/caf\u00e9", "train/tea", "test/cafe\u0301")})
    with pytest.raises(TlflowError, match="test and train look like splits"):
        load_dataset(DataConfig(path), "classes")
    write("images/train/milk/1.heic", "")
    dataset = load_dataset(DataConfig(f"{path}/train", val=f"{path}/test"), "classes")
    assert dataset.val.arrays["y"].tolist() == [0]
    assert "`milk` has no image" in dataset.warnings[1]
