"""SSD300 in PyTorch, with the names of the usual checkpoints: the oracle for pare's."""

import itertools
import math

import torch
import torchvision
from torch import nn
from torch.nn import functional

MAPS = [
    (38, 8, 21, 45, [2]),
    (19, 16, 45, 99, [2, 3]),
    (10, 32, 99, 153, [2, 3]),
    (5, 64, 153, 207, [2, 3]),
    (3, 100, 207, 261, [2]),
    (1, 300, 261, 315, [2]),
]


class Network(nn.Module):
    def __init__(self, backbone, channels, class_count):
        super().__init__()
        stages = list(torchvision.models.get_model(backbone).children())[:7]
        for module in stages[6][0].modules():
            module.stride = (1, 1)
        self.feature_extractor = nn.Module()
        self.feature_extractor.feature_extractor = nn.Sequential(*stages)
        self.additional_blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(channels[index], inner, 1, bias=False),
                nn.BatchNorm2d(inner),
                nn.ReLU(),
                nn.Conv2d(
                    inner, channels[index + 1], 3, 1 + (index < 3), int(index < 3), bias=False
                ),
                nn.BatchNorm2d(channels[index + 1]),
                nn.ReLU(),
            )
            for index, inner in enumerate([256, 256, 128, 128, 128])
        )
        self.loc, self.conf = (
            nn.ModuleList(
                nn.Conv2d(width, rows * (2 + 2 * len(shape[4])), 3, padding=1)
                for width, shape in zip(channels, MAPS, strict=True)
            )
            for rows in (4, class_count + 1)
        )
        self.class_count = class_count

    def forward(self, x):
        maps = [self.feature_extractor.feature_extractor(x)]
        for block in self.additional_blocks:
            maps.append(block(maps[-1]))
        return [
            torch.cat(
                [head(y).reshape(len(x), rows, -1) for head, y in zip(heads, maps, strict=True)], 2
            )
            for heads, rows in ((self.loc, 4), (self.conf, self.class_count + 1))
        ]


def default_boxes():
    boxes = []
    for cells, step, side, next_side, ratios in MAPS:
        sides = [(side, side), (math.sqrt(side * next_side),) * 2]
        for root in map(math.sqrt, ratios):
            sides += [(side * root, side / root), (side / root, side * root)]
        for own, row, column in itertools.product(sides, range(cells), range(cells)):
            boxes.append([(column + 0.5) * step, (row + 0.5) * step, *own])
    return (torch.tensor(boxes, dtype=torch.float64) / 300).clamp(0, 1).float()


def corners(boxes):
    return torchvision.ops.box_convert(boxes, "cxcywh", "xyxy")


def image_loss(offsets, logits, boxes, labels):
    if len(boxes) == 0:
        return 0 * logits.sum()
    defaults = default_boxes()
    overlaps = torchvision.ops.box_iou(boxes, corners(defaults))
    best, owners = overlaps.max(0)
    for number, index in enumerate(overlaps.argmax(1)):
        best[index], owners[index] = 2, number
    is_positive = best > 0.5
    goals = torchvision.ops.box_convert(boxes, "xyxy", "cxcywh")[owners]
    shifts = (goals[:, :2] - defaults[:, :2]) / (0.1 * defaults[:, 2:])
    wanted = torch.cat([shifts, (goals[:, 2:] / defaults[:, 2:]).log() / 0.2], 1)
    places = functional.smooth_l1_loss(offsets.T[is_positive], wanted[is_positive], reduction="sum")
    classes = functional.cross_entropy(
        logits.T, (labels[owners] + 1) * is_positive, reduction="none"
    )
    count = int(is_positive.sum())
    hardest = classes[~is_positive].topk(3 * count).values
    return (places + classes[is_positive].sum() + hardest.sum()) / count


def decode(offsets, logits, score_threshold=0.05, nms_threshold=0.5):
    """Rows of class, score and corners, best first."""
    defaults, offsets = default_boxes(), offsets.T
    centres = defaults[:, :2] + 0.1 * offsets[:, :2] * defaults[:, 2:]
    boxes = corners(torch.cat([centres, defaults[:, 2:] * (0.2 * offsets[:, 2:]).exp()], 1))
    rows = []
    for label, scores in enumerate(logits.softmax(0)[1:]):
        best = scores.topk(min(200, int((scores > score_threshold).sum()))).indices
        for index in best[torchvision.ops.nms(boxes[best], scores[best], nms_threshold)]:
            rows.append([label, float(scores[index]), *boxes[index].clamp(0, 1).tolist()])
    best = sorted(rows, key=lambda row: -row[1])[:200]
    return [row for row in best if row[2] < row[4] and row[3] < row[5]]
