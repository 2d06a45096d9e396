"""Folders of masks, images that are not square, and what `augment` does to both."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import tlflow
from tests import jobs
from tlflow import graph as g
from tlflow.compiler import Options, compile_function
from tlflow.data import AugmentConfig, DataConfig, ImageConfig, load_dataset
from tlflow.data.augmenting import Augmenter
from tlflow.data.pixels import read_pixels
from tlflow.data.planes import Plane

COLOURS = np.uint8([[0, 0, 0], [0, 128, 255], [200, 0, 0]])


def with_palette(labels):
    image = Image.fromarray(np.uint8(labels * 2))
    image.putpalette([9, 9, 9, 0, 0, 0, 50, 0, 0, 0, 0, 0, 0, 70, 0])
    return image


@pytest.mark.parametrize(
    ("paint", "classes"),
    [
        (lambda labels: Image.fromarray(np.uint8(labels * 127)), ["0", "127", "254"]),
        (lambda labels: Image.fromarray(np.uint16(labels * 1000)), ["0", "1000", "2000"]),
        (lambda labels: Image.fromarray(COLOURS[labels]), ["#000000", "#0080ff", "#c80000"]),
        (with_palette, ["0", "2", "4"]),
    ],
)
def test_predicted_masks_are_files_like_the_training_ones(project, paint, classes):
    maps = jobs.scenes(project, paint)
    assert project.train()["val_iou"] == 1 and tlflow.load().classes == classes
    project.ok("predict", "--data", "scenes/images", "-o", "found")
    for number, labels in enumerate(maps):
        found, true = Image.open(f"found/{number}.png"), paint(labels)
        assert found.mode == true.mode and np.array_equal(found, true) and found.getpalette() == true.getpalette()
    assert np.array_equal(tlflow.load().predict(["scenes/images/3.png"])["prediction"], maps[3:4])


def test_masks_are_not_written_over_the_data(project):
    jobs.scenes(project)
    project.train()
    for options in ([], ["-o", "a.csv"], ["-o", "scenes/images"], ["-o", "scenes/masks"]):
        assert project("predict", "--data", "scenes", *options).code == 2
    assert project.json("eval", "--data", "scenes")["iou"] == 1


def test_unlabelled_pixels_and_one_logit(project):
    maps = jobs.scenes(project)
    result = project.train(
        "data.unlabelled=254", "loss=binary_cross_entropy", "data.train={x: scenes/images, y: scenes/masks}"
    )
    assert result["val_iou"] == 1
    assert project.json("eval", "--data", "scenes")["count"] == (maps < 2).sum() / 4
    found = tlflow.load().predict("scenes/images")["prediction"]
    assert np.array_equal(found[maps < 2], maps[maps < 2])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: Path("scenes/masks/3_mask.png").unlink(), "3.png: this image has no mask"),
        (lambda: shutil.copy("scenes/masks/3_mask.png", "scenes/masks/3.png"), "are for the same image"),
        (
            lambda: Image.new("L", (8, 12)).save("scenes/masks/3_mask.png"),
            "this mask is 8 by 12, but its image is 12 by 8",
        ),
        (lambda: Image.new("L", (12, 8)).save("scenes/masks/3_mask.png", "JPEG"), "JPEG blurs"),
        (lambda: Path("scenes/masks/3_mask.png").write_bytes(b"\x89PNG"), "cannot read this image"),
    ],
)
def test_faults_name_their_file(project, spoil, message):
    jobs.scenes(project)
    spoil()
    with pytest.raises(tlflow.TlflowError, match=message):
        load_dataset(DataConfig("scenes"), "classes")


def test_a_later_mask_with_a_new_value_is_refused(project):
    jobs.scenes(project)
    fitted = load_dataset(DataConfig("scenes"), "classes").preprocessing
    Image.new("L", (12, 8), 5).save("scenes/masks/3_mask.png")
    with pytest.raises(tlflow.TlflowError, match="has the value 5, which no training mask had"):
        fitted.read("scenes")


@pytest.mark.slow
def test_the_shipped_unet_learns_from_a_folder_at_an_odd_size(project):
    jobs.scenes(project, count=40)
    settings = "data.image.size=[22, 35]", "train.steps=150", "model.args.width=8", "model.args.depth=2"
    assert project.json("train", "scenes", *settings)["best_val_iou"] > 0.85


@pytest.mark.parametrize("resize", ["middle", "stretch", "timm", "transformers"])
def test_sizes_that_are_not_square(project, resize):
    Image.fromarray(np.uint8(np.arange(8)[:, None].repeat(8, 1) * 30)).save("a.png")
    pixels = read_pixels(Path("a.png"), ImageConfig((4, 8), resize=resize, filter="nearest"), 1, deep=False)
    assert pixels.shape == (1, 4, 8)
    assert (pixels[0, :, 0] // 30).tolist() == ([1, 3, 5, 7] if resize == "stretch" else [2, 3, 4, 5])


def augmented(config, images):
    """The images, and their first channel as masks."""
    with g.staging():
        x = g.input("x", images.shape, g.DType.f32)
        augmenter = Augmenter(config, g.iota([len(images)]), g.constant(7, (), g.DType.i64))
        masks = augmenter.mask(g.reshape(g.narrow(x, 1, 0, 1), (len(images), *images.shape[2:])), Plane((0, 1)), -1)
        function = g.Function({"images": augmenter.image(x, Plane((1, 2)), 255), "masks": masks})
    return compile_function(function, Options())({"x": np.ascontiguousarray(images, np.float32)}).values()


def test_a_warp_is_a_bilinear_rotation_of_a_crop_and_moves_the_mask_alike():
    rows, places = np.mgrid[:20, :30]
    texture = np.random.default_rng(0).random((20, 30))
    images, masks = augmented(AugmentConfig(rotate=30, resized_crop=0.5), np.array([[places, rows, texture]] * 64))
    angles, areas = [], []
    for (right, down, values), mask in zip(images, masks):
        is_inner = (right > 0) & (right < 29) & (down > 0) & (down < 19)
        assert np.allclose(
            values[is_inner], ndimage.map_coordinates(texture, [down, right], order=1)[is_inner], atol=1e-4
        )
        assert np.abs(mask - right)[mask >= 0].max() <= 0.5001 and not values[mask < 0].any()
        design = np.column_stack([places[is_inner], rows[is_inner], np.ones(is_inner.sum())])
        matrix = np.linalg.lstsq(design, np.column_stack([right[is_inner], down[is_inner]]))[0][:2]
        angles.append(np.degrees(np.arctan2(matrix[1, 0], matrix[0, 0])))
        areas.append(np.linalg.det(matrix))
    assert (
        -30 <= min(angles) < -25 and 25 < max(angles) <= 30 and 0.5 <= min(areas) < 0.55 and 0.9 < max(areas) <= 1.001
    )


def test_jitter_changes_colours_within_its_share_and_leaves_masks():
    image = np.array([[[100, 60]], [[80, 60]], [[60, 60]]])
    images, masks = augmented(AugmentConfig(jitter=0.2), np.array([image] * 200))
    assert (masks == image[0]).all()
    greys = np.tensordot([0.299, 0.587, 0.114], np.concatenate([images, image[None]]), (0, 1))[:, 0]
    brightness = greys[:-1].mean(1) / greys[-1].mean()
    contrast = np.diff(greys[:-1])[:, 0] / np.diff(greys[-1]) / brightness
    saturation = (images[:, 0, 0, 0] - images[:, 2, 0, 0]) / 40 / brightness / contrast
    for factors in (brightness, contrast, saturation):
        assert 0.799 < factors.min() < 0.82 and 1.18 < factors.max() < 1.201
