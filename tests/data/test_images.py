import shutil

import numpy as np
import pytest
from PIL import Image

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


def test_grey_images_keep_one_channel_and_sixteen_bits_are_scaled(folder):
    grey = PIXELS[..., 0]
    split = load_dataset(DataConfig(folder({"a/1.png": grey, "b/1.png": grey.astype("u2") * 257})), "classes").train
    assert split.arrays["x.x"].tolist() == [[grey.tolist()]] * 2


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
