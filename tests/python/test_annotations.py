"""The layouts with boxes and masks, and `pare dataset check`, `split` and `convert`."""

import json
import shutil
import struct

import numpy as np
import pytest
import shapes
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from harness import pare, pare_error, run
from PIL import Image
from shapes import CLASSES, put
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c

SPLITS = shapes.make_scenes(8, 4)
BOX_LAYOUTS = {
    "COCO": shapes.write_coco,
    "Pascal VOC": shapes.write_voc,
    "YOLO": shapes.write_yolo,
    "KITTI": shapes.write_kitti,
    "Open Images": shapes.write_open_images,
}
MASK_LAYOUTS = {"mask folders": shapes.write_mask_folders, "CamVid lists": shapes.write_mask_lists}


def save_as_windows_does(root):
    for path in list(root.rglob("*")):
        if path.suffix in (".txt", ".xml", ".csv", ".json", ".yaml"):
            text = path.read_text().replace("\n", "\r\n")
            path.write_bytes(f"\ufeff{text}\r\n\r\n".encode())
            if path.suffix == ".xml" or path.parent.name == "label_2":
                path.rename(path.with_suffix(path.suffix.upper()))
    put(root / ".DS_Store", "")


def boxes_read(root, split="val"):
    """What pare makes of a folder, by the image's stem."""
    output = root.with_name(root.name + " as COCO")
    shutil.rmtree(output, ignore_errors=True)
    pare("dataset", "convert", root, "-o", output)
    file = json.loads((output / "annotations" / f"instances_{split}.json").read_text())
    labels = {category["id"]: label for label, category in enumerate(file["categories"])}
    found = {image["id"]: (image["file_name"].rsplit(".")[0], []) for image in file["images"]}
    for box in (box for box in file["annotations"] if not box["iscrowd"]):
        left, top, width, height = box["bbox"]
        edges = (left, top, left + width, top + height)
        found[box["image_id"]][1].append((labels[box["category_id"]], *edges))
    return dict(found.values())


@pytest.mark.parametrize("separator, point, top", [(";", ",", "sep=;\n"), ("\t", ".", "")])
def test_tables_as_spreadsheets_save_them(tmp_path, separator, point, top):
    shapes.write_open_images(tmp_path / "data", SPLITS)
    expected = boxes_read(tmp_path / "data")
    for path in tmp_path.glob("data/*.csv"):
        path.write_text(top + path.read_text().replace(",", separator).replace(".", point))
    assert boxes_read(tmp_path / "data") == expected
    assert pare("dataset", "check", tmp_path / "data", "--strict")["classes"] == CLASSES


@pytest.mark.parametrize("is_from_windows", [False, True])
@pytest.mark.parametrize("layout", BOX_LAYOUTS)
def test_every_layout_gives_the_same_boxes(layout, is_from_windows, tmp_path):
    root = tmp_path / "my data"
    BOX_LAYOUTS[layout](root, SPLITS)
    if is_from_windows:
        save_as_windows_does(root)
    found = pare("dataset", "check", root, "--strict")
    assert (found["layout"], found["task"]) == (layout, "detect")
    assert found["classes"] == (["disc", "red"] if layout == "KITTI" else CLASSES)
    for split, scenes in SPLITS.items():
        labels = [box[0] for _, _, boxes in scenes.values() for box in boxes]
        assert found["splits"][split]["counts"] == np.bincount(labels).tolist()
        assert boxes_read(root, split) == {stem: scene[2] for stem, scene in scenes.items()}


@pytest.mark.parametrize("layout", MASK_LAYOUTS)
def test_every_layout_gives_the_same_masks(layout, tmp_path):
    MASK_LAYOUTS[layout](tmp_path, SPLITS)
    save_as_windows_does(tmp_path)
    found = pare("dataset", "check", tmp_path, "--strict")
    assert (found["layout"], found["classes"]) == (layout, ["ground", *CLASSES])
    pixels = np.array([mask for _, mask, _ in SPLITS["val"].values()])
    assert found["splits"]["val"]["counts"] == np.bincount(pixels.ravel()).tolist()


def test_other_arrangements_of_folders(tmp_path):
    scenes = SPLITS["val"]
    wanted = {stem: scene[2] for stem, scene in scenes.items()}
    for split in ("train", "valid"):
        put(tmp_path / "roboflow" / split / "_annotations.coco.json", shapes.coco_of(scenes))
    for stem, (picture, _, boxes) in scenes.items():
        for folder in ("roboflow/train", "roboflow/valid", "side by side"):
            put(tmp_path / folder / f"{stem}.png", picture)
        put(tmp_path / "side by side" / f"{stem}.xml", shapes.voc_text(boxes))
    assert boxes_read(tmp_path / "roboflow") == wanted
    assert boxes_read(tmp_path / "side by side", "train") == wanted


def test_classes_with_captions_and_stray_files_stay_classes(tmp_path):
    picture = next(iter(SPLITS["val"].values()))[0]
    for name in ("images", "cats"):
        put(tmp_path / "train" / name / "a.png", picture)
        put(tmp_path / "train" / name / "a.txt", "a picture of one or two things")
    put(tmp_path / "about.json", {"images": 2})
    assert pare("dataset", "check", tmp_path)["layout"] == "class folders"


def test_bad_boxes_are_dropped_or_clamped_and_named(tmp_path):
    picture = next(iter(SPLITS["val"].values()))[0]
    root = tmp_path / "data"
    lines = [
        "0 0.5 0.5 0 0.5",
        "0 0.7500000000000002 0.5 0.5 0.5",
        "",
        "1 1.0 0.5 1.0 0.5",
        "0 0.5 0.5 nan 0.5",
        "7 0.5 0.5 0.5 0.5",
    ]
    put(root / "classes.txt", "a\nb")
    put(root / "labels" / "some.txt", "\r\n".join(lines))
    put(root / "labels" / "orphan.txt", lines[1])
    put(root / "images" / "some.png", picture)
    put(root / "images" / "none.png", picture)
    put(root / "images" / "empty.jpg", "")
    assert "a tenth is too many" in pare_error("dataset", "check", root)
    for number in range(30):
        put(root / "images" / f"sound{number}.png", picture.rotate(number + 1))
        put(root / "labels" / f"sound{number}.txt", lines[1])
    found = pare("dataset", "check", root)
    words = [
        ("some.txt', line 1", "is empty"),
        ("some.txt', line 4", "to 1.5, 0.75 reaches outside"),
        ("some.txt', line 5", "an object is"),
        ("some.txt', line 6", "0 to 1, not 7"),
        ("orphan.txt", "has no image"),
    ]
    for problem, (place, cause) in zip(found["problems"], words, strict=True):
        assert place in problem and cause in problem
    assert "empty.jpg" in found["broken"][0]
    read = boxes_read(root, "train")
    assert (read["none"], read["some"]) == ([], [(0, 40, 16, 80, 48), (1, 40, 16, 80, 48)])
    assert "6 faults" in pare_error("dataset", "check", root, "--strict")
    command = ["train", "resnet8", "--data", root, "--strict", "-o", tmp_path / "m.onnx"]
    assert "some.txt', line 1" in pare_error(*command)


def test_faults_of_whole_files(tmp_path):
    shapes.write_voc(tmp_path / "voc", SPLITS)
    cut = next((tmp_path / "voc" / "Annotations").glob("val*"))
    cut.write_text(cut.read_text()[:90])
    found = pare("dataset", "check", tmp_path / "voc", status=1)
    assert found["splits"]["val"]["images"] == 3 and cut.name in found["problems"][0]

    shapes.write_coco(tmp_path / "coco", SPLITS)
    path = tmp_path / "coco" / "annotations" / "instances_val2017.json"
    file = json.loads(path.read_text())
    file["annotations"][0]["category_id"] = 4
    file["annotations"][1]["bbox"] = None
    put(path, file)
    problems = pare("dataset", "check", tmp_path / "coco", status=1)["problems"]
    assert "annotation 1: its category_id" in problems[0] and "2: its bbox" in problems[1]
    put(path, path.read_text()[:-3])
    assert "cut off" in pare_error("dataset", "check", tmp_path / "coco")


def test_masks_of_another_size_or_in_colour_are_named(tmp_path):
    shapes.write_mask_folders(tmp_path, SPLITS)
    small, colour, wide, rgb = sorted((tmp_path / "val" / "masks").iterdir())
    before = pare("dataset", "check", tmp_path)["splits"]["val"]["counts"]
    Image.fromarray(np.array(Image.open(wide), np.uint16)).save(wide)
    Image.open(rgb).convert("RGB").save(rgb)
    assert pare("dataset", "check", tmp_path)["splits"]["val"]["counts"] == before
    Image.open(small).resize((40, 32)).save(small)
    Image.new("RGB", (80, 64), "red").save(colour)
    broken = pare("dataset", "check", tmp_path, status=1)["broken"]
    assert "is 40x32, but its image is 80x64" in broken[0] and "in colour" in broken[1]


def test_black_and_white_masks_have_two_classes(tmp_path):
    for stem, (picture, mask, _) in SPLITS["val"].items():
        put(tmp_path / "images" / f"{stem}.png", picture)
        put(tmp_path / "masks" / f"{stem}_mask.png", mask.point(lambda value: 255 * (value > 0)))
    found = pare("dataset", "check", tmp_path)["splits"]["train"]
    assert found["ignored_pixels"] == 0 and min(found["counts"]) > 0 and len(found["counts"]) == 2


def write_pairs(root, folder, paint, ending=".png"):
    for number, (picture, mask, _) in enumerate(SPLITS["train"].values()):
        put(root / "images" / f"{number}.png", picture)
        put(root / folder / f"{number}{ending}", mask.point(paint))
    return root


def test_mask_values_that_are_no_classes_are_named(tmp_path):
    write_pairs(tmp_path, "SegmentationClass", lambda value: value)
    assert pare("dataset", "check", tmp_path, "--strict")["classes"] == ["0", "1", "2"]
    put(tmp_path / "classes.txt", "disc\nbox\n")
    assert "the value 2, which has no name" in pare_error("dataset", "check", tmp_path)
    shaded = write_pairs(tmp_path / "shaded", "masks", lambda value: 100 * value)
    assert "values up to 200" in pare_error("dataset", "check", shaded)


def test_unmatched_masks_are_no_class_of_images(tmp_path):
    write_pairs(tmp_path, "masks", lambda value: value, ".jpg")
    options = ["--data", tmp_path, "-o", tmp_path / "model.onnx"]
    assert "a PNG mask with its name" in pare_error("train", "resnet10", *options)


def test_the_training_masks_say_what_white_means(tmp_path):
    write_pairs(tmp_path / "train", "masks", lambda value: 255 if value > 1 else value)
    write_pairs(tmp_path / "val", "masks", lambda value: 255 * (value > 1))
    put(tmp_path / "classes.txt", "good\nflaw\n")
    assert pare("dataset", "check", tmp_path)["splits"]["val"]["counts"][1] == 0


@pytest.mark.parametrize("layout", ["YOLO", "Open Images"])
def test_frames_with_one_name_stay_in_their_splits(layout, tmp_path):
    for split, (picture, _, _) in zip(["train", "val"], SPLITS["train"].values(), strict=False):
        if layout == "YOLO":
            put(tmp_path / "images" / f"clip{len(split)}" / "0.png", picture)
            put(tmp_path / "labels" / f"clip{len(split)}" / "0.txt", "0 0.5 0.5 0.2 0.2")
            put(tmp_path / f"my_{split}.txt", f"./images/clip{len(split)}/0.png")
            put(tmp_path / "data.yaml", "train: my_train.txt\nval: my_val.txt\nnames: [a]")
        else:
            put(tmp_path / split / "0.png", picture)
            put(tmp_path / f"{split}.csv", "imageid,labelname,xmin,xmax,ymin,ymax\n0,a,0,1,0,1")
    found = pare("dataset", "check", tmp_path, "--strict")
    assert found["layout"] == layout
    assert [split["images"] for split in found["splits"].values()] == [1, 1]


def test_keypoints_and_many_empty_files_in_yolo(tmp_path):
    root = tmp_path / "data"
    for number in range(102):
        put(root / "train" / "images" / f"{number:03}.png", Image.new("L", (8, 8)))
        line = "0 0.5 0.5 0.5 0.5 0.1 0.1 2" if number == 101 else ""
        put(root / "train" / "labels" / f"{number:03}.txt", line)
    shutil.copytree(root / "train", root / "val")
    put(root / "data.yaml", "names: [a]\nkpt_shape: [1, 3]")
    assert boxes_read(root)["101"] == [(0, 2, 2, 6, 6)]


def test_a_class_may_be_only_in_a_later_split(tmp_path):
    for label, split in enumerate(["train", "val"]):
        put(tmp_path / split / "0.png", list(SPLITS[split].values())[0][0])
        put(tmp_path / split / "0.xml", shapes.voc_text([(label, 5, 5, 30, 30)]))
    assert pare("dataset", "check", tmp_path, "--strict")["classes"] == list(CLASSES)


def test_coco_with_run_lengths_and_whole_paths(tmp_path):
    shapes.write_coco(tmp_path / "data", SPLITS)
    expected = boxes_read(tmp_path / "data")
    for path in (tmp_path / "data" / "annotations").iterdir():
        file = json.loads(path.read_text())
        file["annotations"][0]["segmentation"] = [{"size": [64, 80], "counts": 'a]"[b'}]
        for image in file["images"]:
            image["file_name"] = "C:\\photos\\" + image["file_name"]
        path.write_text(json.dumps(file))
    assert boxes_read(tmp_path / "data") == expected


@pytest.mark.parametrize("orientation", range(1, 9))
def test_boxes_cover_their_objects_in_turned_photos(orientation, tmp_path):
    turns = Image.Transpose
    undo = [None, turns.FLIP_LEFT_RIGHT, turns.ROTATE_180, turns.FLIP_TOP_BOTTOM]
    undo += [turns.TRANSPOSE, turns.ROTATE_90, turns.TRANSVERSE, turns.ROTATE_270]
    upright = Image.new("L", (80, 64))
    upright.paste(255, (10, 20, 30, 25))
    stored = upright if orientation == 1 else upright.transpose(undo[orientation - 1])
    exif = Image.Exif()
    exif[0x0112] = orientation
    root = tmp_path / "data"
    for stem, seen in {"upright": upright, "stored": stored}.items():
        if stem == "upright" or orientation > 4:
            put(root / f"{stem}.xml", shapes.voc_text([(0, *seen.getbbox())], *seen.size))
            stored.save(root / f"{stem}.jpg", exif=exif)
    assert {tuple(boxes) for boxes in boxes_read(root, "train").values()} == {
        ((0, 10, 20, 30, 25),)
    }


def test_the_flaws_of_real_sets_are_found(sample_data):
    found = pare("dataset", "check", sample_data("bccd"))
    assert found["classes"] == ["Platelets", "RBC", "WBC"]
    assert found["splits"]["train"]["counts"] == [209, 2381, 214]
    assert found["splits"]["val"]["counts"] == [83, 967, 87]
    assert "00343.xml" in found["problems"][0] and "00338.xml" in found["problems"][1]
    pairs = [[name[-9:-4] for name in pair["images"]] for pair in found["duplicates"]]
    assert ["00038", "00037"] in pairs and len(pairs) < 5
    assert "much like" in run("pare", "dataset", "check", sample_data("bccd")).stdout

    found = pare("dataset", "check", sample_data("coco-sample"), "--strict")["splits"]["val"]
    assert (found["images"], found["crowds"], found["images_without_boxes"]) == (22, 3, 2)
    found = pare("dataset", "check", sample_data("camvid"))
    assert len(found["classes"]) == 11 and found["splits"]["val"]["ignored_pixels"] > 0


@pytest.mark.parametrize("write", [shapes.write_voc, shapes.write_mask_lists, None])
def test_split_deals_everything_out_and_keeps_copies_together(write, tmp_path):
    root = tmp_path / "data"
    splits = {"train": SPLITS["train"] | SPLITS["val"]}
    splits["val"] = {f"copy of {stem}": scene for stem, scene in SPLITS["val"].items()}
    if write is None:
        for split, scenes in splits.items():
            for stem, (picture, _, boxes) in scenes.items():
                put(root / split / CLASSES[boxes[0][0]] / f"{stem}.png", picture)
    else:
        write(root, splits)
    before = pare("dataset", "check", root)
    assert sum(pair["is_identical"] for pair in before["duplicates"]) == 4
    made = pare("dataset", "split", root, "--val", 0.25, "--test", 0.25, "-o", tmp_path / "new")
    after = pare("dataset", "check", tmp_path / "new", "--strict")
    assert after["classes"] == before["classes"] and sum(made["images"].values()) == 16
    assert 2 <= made["images"]["val"] <= 6 and 2 <= made["images"]["test"] <= 4
    totals = [
        np.sum([split["counts"] for split in each["splits"].values()], axis=0).tolist()
        for each in (before, after)
    ]
    assert totals[0] == totals[1]
    assert "exists already" in pare_error("dataset", "split", root, "-o", tmp_path / "new")
    assert "needs dataset split" in pare_error("dataset", "check", root, "--val", 0.1, status=2)


def example_type():
    """tf.train.Example, as TensorFlow's feature.proto and example.proto define it."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    messages = {
        "Texts": [("value", field.TYPE_BYTES, True)],
        "Floats": [("value", field.TYPE_FLOAT, True)],
        "Integers": [("value", field.TYPE_INT64, True)],
        "Feature": [(name.lower(), name, False) for name in ("Texts", "Floats", "Integers")],
        "Entry": [("key", field.TYPE_STRING, False), ("value", "Feature", False)],
        "Features": [("feature", "Entry", True)],
        "Example": [("features", "Features", False)],
    }
    for name, members in messages.items():
        message = file.message_type.add(name=name)
        for number, (member, kind, repeats) in enumerate(members, 1):
            typing = {"type_name": f".{kind}"} if isinstance(kind, str) else {"type": kind}
            message.field.add(name=member, number=number, label=3 if repeats else 1, **typing)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))


def test_tfrecords_hold_what_tao_reads(tmp_path):
    shapes.write_kitti(tmp_path / "data", SPLITS)
    options = ["--format", "tfrecord", "--shards", 2, "-o", tmp_path / "out"]
    assert pare("dataset", "convert", tmp_path / "data", *options)["images"]["train"] == 8
    data = b"".join(
        (tmp_path / "out" / f"data-fold-000-of-002-shard-0000{shard}-of-00002").read_bytes()
        for shard in range(2)
    )
    for stem, (_, _, boxes) in SPLITS["val"].items():
        length, check = struct.unpack_from("<QI", data)
        record = data[12 : 12 + length]
        assert check == masked_crc32c(data[:8])
        assert struct.unpack_from("<I", data, 12 + length) == (masked_crc32c(record),)
        data = data[16 + length :]
        found = {
            entry.key: list(entry.value.ListFields()[0][1].value)
            for entry in example_type().FromString(record).features.feature
        }
        assert found["frame/id"] == [f"val/image_2/{stem}".encode()]
        assert (found["frame/width"], found["frame/height"]) == ([80], [64])
        assert found["target/object_class"] == [[b"disc", b"red"][box[0]] for box in boxes]
        assert found["target/coordinates_x2"] == [box[3] for box in boxes]
        extras = ["truncation", "occlusion", "observation_angle", "world_bbox_h", "world_bbox_z"]
        assert [found[f"target/{name}"][0] for name in extras] == [0.5, 2, -1.5, 1, 6]
    assert not data
