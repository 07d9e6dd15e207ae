"""Small pictures of coloured rectangles and discs, with their boxes and masks, in every layout."""

import json

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ["disc", "red <b>box"]
WIDTH, HEIGHT = 80, 64


def draw_scene(random):
    """Gives a picture, its mask, and boxes of (class, left, top, right, bottom)."""
    picture = Image.fromarray(random.integers(70, 130, (HEIGHT, WIDTH, 3), dtype=np.uint8))
    mask, boxes = Image.new("L", picture.size), []
    for half in random.permutation(2)[: random.integers(1, 3)]:
        label, width, height = int(random.integers(2)), *map(int, random.integers(16, 36, 2))
        left = int(40 * half + random.integers(0, 40 - width))
        top = int(random.integers(0, HEIGHT - height))
        for target, ink in ((picture, ["#3f3", "#f22"][label]), (mask, label + 1)):
            pen = ImageDraw.Draw(target)
            corners = [left, top, left + width - 1, top + height - 1]
            (pen.rectangle if label else pen.ellipse)(corners, fill=ink)
        boxes.append((label, left, top, left + width, top + height))
    return picture, mask, boxes


def make_scenes(train_count, val_count):
    random = np.random.default_rng(0)
    return {
        split: {f"{split} é{index:03}": draw_scene(random) for index in range(count)}
        for split, count in (("train", train_count), ("val", val_count))
    }


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
    return path


def coco_of(scenes, category_ids=(3, 17)):
    images, boxes = [], []
    for number, (stem, (_, _, own)) in enumerate(scenes.items()):
        images.append(
            {"id": 900 - number, "file_name": f"{stem}.png", "width": WIDTH, "height": HEIGHT}
        )
        for label, left, top, right, bottom in own:
            width, height = right - left, bottom - top
            boxes.append(
                {"id": len(boxes) + 1, "image_id": 900 - number, "iscrowd": 0}
                | {"category_id": category_ids[label], "area": width * height}
                | {"bbox": [left, top, width, height], "segmentation": [[left, top, right, top]]}
            )
    categories = [{"id": id, "name": name} for id, name in zip(category_ids, CLASSES, strict=True)]
    return {"info": {}, "images": images, "annotations": boxes, "categories": categories[::-1]}


def write_coco(root, splits):
    for split, scenes in splits.items():
        put(root / "annotations" / f"instances_{split}2017.json", coco_of(scenes))
        for stem, (picture, _, _) in scenes.items():
            put(root / f"{split}2017" / f"{stem}.png", picture)


def voc_text(boxes, width=WIDTH, height=HEIGHT):
    objects = [
        f"<object><name>{CLASSES[label].replace('<', '&lt;')}</name>\n"
        "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>\n"
        f"<bndbox><ymax>{bottom}</ymax><xmax>{right}</xmax>"
        f"<xmin>{left + 1}</xmin><ymin>{top + 1}</ymin></bndbox></object>\n"
        for label, left, top, right, bottom in boxes
    ]
    size = f"<size><width>{width}</width><height>{height}</height></size>\n"
    return f"<annotation>\n{size}{''.join(objects)}</annotation>\n"


def write_voc(root, splits):
    for split, scenes in splits.items():
        put(root / "ImageSets" / "Main" / f"{split}.txt", "\n".join(scenes))
        for stem, (picture, _, boxes) in scenes.items():
            put(root / "JPEGImages" / f"{stem}.png", picture)
            put(root / "Annotations" / f"{stem}.xml", voc_text(boxes))


def write_yolo(root, splits):
    put(root / "data.yaml", f"names:\n  1: '{CLASSES[1]}'\n  0: {CLASSES[0]}\nval: images/val\n")
    for split, scenes in splits.items():
        for stem, (picture, _, boxes) in scenes.items():
            lines = []
            for label, *edges in boxes:
                left, top, right, bottom = np.array(edges) / [WIDTH, HEIGHT, WIDTH, HEIGHT]
                box = [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]
                polygon = [left, top, right, top, right, bottom]
                lines.append(" ".join(map(str, [label, *(box if label else polygon)])))
            put(root / "images" / split / f"{stem}.png", picture)
            put(root / "labels" / split / f"{stem}.txt", "\n".join(lines))


def write_kitti(root, splits):
    for split, scenes in splits.items():
        for stem, (picture, _, boxes) in scenes.items():
            lines = [
                f"{['Disc', 'Red'][label]} 0.5 2 -1.5 {' '.join(map(str, edges))} 1 2 3 4 5 6 7"
                for label, *edges in boxes
            ]
            lines.append("DontCare -1 -1 -10 1 1 9 9 -1 -1 -1 -1000 -1000 -1000 -10")
            put(root / split / "image_2" / f"{stem}.png", picture)
            put(root / split / "label_2" / f"{stem}.txt", "\n".join(lines))


def write_open_images(root, splits):
    put(root / "class-descriptions.csv", f'/m/0,{CLASSES[0]}\n/m/1,"{CLASSES[1]}"\n/m/2,unused\n')
    for split, scenes in splits.items():
        rows = ["ImageID,Source,LabelName,XMin,XMax,YMin,YMax", "absent,x,/m/2,0,1,0,1"]
        for stem, (picture, _, boxes) in scenes.items():
            put(root / "images" / f"{stem}.png", picture)
            for label, left, top, right, bottom in boxes:
                edges = [left / WIDTH, right / WIDTH, top / HEIGHT, bottom / HEIGHT]
                rows.append(f"{stem},x,/m/{label},{','.join(map(str, edges))}")
        put(root / f"{split}-annotations-bbox.csv", "\n".join(rows))


def write_mask_folders(root, splits):
    put(root / "classes.txt", "\n".join(["ground", *CLASSES]))
    for split, scenes in splits.items():
        for stem, (picture, mask, _) in scenes.items():
            put(root / split / "images" / f"{stem}.png", picture)
            put(root / split / "masks" / f"{stem}.png", mask)


def write_mask_lists(root, splits):
    """With a class to ignore in the middle, and masks that have a palette."""
    put(root / "labels.txt", "\n".join(["ground", "Ignore", *CLASSES]))
    for split, scenes in splits.items():
        lines = [f"/Elsewhere/{split}/{stem}.png {split}annot/{stem}.png" for stem in scenes]
        put(root / f"{split}.txt", "\n".join(lines))
        for stem, (picture, mask, _) in scenes.items():
            indexed = mask.point(lambda value: value + (value > 0))
            indexed.putpalette([0, 0, 0, 9, 9, 9, 255, 0, 0, 0, 0, 255])
            put(root / split / f"{stem}.png", picture)
            put(root / f"{split}annot" / f"{stem}.png", indexed)
