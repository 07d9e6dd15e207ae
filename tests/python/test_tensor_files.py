"""npy and safetensors, against the libraries that define them."""

import numpy as np
import safetensors
import safetensors.numpy
from data_jobs import arrays, attempt, files

TYPES = ["f4", "f8", "f2", "u1", "i1", "u2", "i2", "i4", "i8", "?"]
SHAPES = [(), (0,), (5,), (3, 0, 2), (2, 3, 5)]


def examples():
    chance = np.random.default_rng(0)
    return [
        np.asarray(chance.uniform(0, 100, shape)).astype(kind) for kind in TYPES for shape in SHAPES
    ]


def test_npy_in_every_type_order_and_version(tmp_path):
    jobs, expected = [], []
    for array in examples():
        swapped = array.astype(array.dtype.newbyteorder(">"))
        for version, stored in enumerate([array, swapped, array.copy(order="F")], 1):
            jobs.append(dict(kind="npy", input=tmp_path / f"{len(jobs)}.npy"))
            with open(jobs[-1]["input"], "wb") as stream:
                np.lib.format.write_array(stream, stored, version=(version, 0))
            expected.append(array)
    for ours, theirs in zip(arrays(tmp_path, jobs), expected, strict=True):
        assert ours.dtype == theirs.dtype and np.array_equal(ours, theirs)


def test_safetensors_with_metadata(tmp_path):
    tensors = {f"é.{number}": array for number, array in enumerate(examples())}
    metadata = {"epoch": "3", "note": 'a "quoted"\nline'}
    safetensors.numpy.save_file(tensors, tmp_path / "a", metadata)
    [output] = files(tmp_path, [dict(kind="safetensors", input=tmp_path / "a")])
    with safetensors.safe_open(output, "np") as copy:
        assert copy.metadata() == metadata
        assert set(copy.keys()) == set(tensors)
        for name, theirs in tensors.items():
            ours = copy.get_tensor(name)
            assert ours.dtype == theirs.dtype and np.array_equal(ours, theirs)


def test_bad_files_get_their_own_messages(tmp_path):
    def npy(array):
        np.save(tmp_path / "a.npy", array)
        return (tmp_path / "a.npy").read_bytes()

    def header(text):
        return len(text).to_bytes(8, "little") + text.encode() + bytes(8)

    good = npy(np.ones(9, np.float32))
    weights = safetensors.numpy.save({"w": np.ones(9, np.float32)})
    entry = '{"w":{"dtype":"%s","shape":[%s],"data_offsets":[0,8]}}'
    cases = [
        ("npy", b"", "not a .npy file"),
        ("npy", good[:40], "cut off"),
        ("npy", good[:-1], "cut off"),
        ("npy", good[:6] + b"\x09" + good[7:], "version 9"),
        ("npy", good.replace(b"(9,)", b"(x,)"), "damaged"),
        ("npy", npy(np.array([{}])), "type '|O' is not supported"),
        ("npy", npy(np.ones([1] * 9)), "more than 8 axes"),
        ("safetensors", b"", "not a safetensors file"),
        ("safetensors", good, "not a safetensors file"),
        ("safetensors", weights[:20], "cut off"),
        ("safetensors", weights[:-1], "cut off"),
        ("safetensors", header("{]"), "damaged"),
        ("safetensors", header('{"w":1}'), "tensor 'w': its entry is damaged"),
        ("safetensors", header(entry % ("F32", 3)), "does not fit its shape"),
        ("safetensors", header(entry % ("F8_E4M3", 8)), "F8_E4M3 is not supported"),
    ]
    jobs = []
    for kind, content, _ in cases:
        jobs.append(dict(kind=kind, input=tmp_path / f"bad-{len(jobs)}"))
        jobs[-1]["input"].write_bytes(content)
    for job, error, case in zip(jobs, attempt(tmp_path, jobs)[0], cases, strict=True):
        assert job["input"].name in error and case[2] in error
