"""Runs TAO's commands under their own names, and writes what they read."""

from harness import run
from small_classifier import write_images

CLASSES = ["10", "2", "B", "a é"]
SGD = "optimizer { sgd { lr: 1 momentum: 0.9 } }"


def tao(line, folder, **options):
    """Runs a command whose words have no spaces."""
    program, *arguments = line.split()
    return run(f"tao/{program}", *arguments, cwd=folder, **options)


def figure_after(label, text):
    return float(text.split(label)[1].split()[0])


def write_spec(folder, model="", train="", optimizer=SGD, rate=0.01, name="spec.cfg"):
    """Later values replace earlier ones."""
    (folder / name).write_text(f"""
        model_config {{ arch: "resnet" n_layers: 10 input_image_size: "3,16,16" {model} }}
        train_config {{
          train_dataset_path: "data/train" val_dataset_path: "data/val" preprocess_mode: "caffe"
          n_epochs: 2 batch_size_per_gpu: 8 n_workers: 2 {optimizer}
          lr_config {{ step {{ learning_rate: {rate} step_size: 100 gamma: 0.5 }} }}
          reg_config {{ type: "L2" scope: "Conv2D,Dense" weight_decay: 1e-4 }} {train}
        }}
        eval_config {{
          model_path: "out/weights/resnet_002.tlt" eval_dataset_path: "data/test" top_k: 2
          batch_size: 5 n_workers: 1
        }}""")


def write_data(folder, count=6):
    for split in ("train", "val", "test"):
        write_images(folder / "data" / split, count, CLASSES, side=16)
