"""The layers that are no matrix products, as PyTorch exports them: in engines and in libraries."""

import numpy as np
import pytest
from emitted import engine_context, library_context
from harness import import_peer, pare, relative_error
from peers import run_onnxruntime


def write_network(path, x):
    torch = import_peer("torch")
    nn, functional = torch.nn, torch.nn.functional

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.features = nn.Sequential(
                nn.Conv2d(3, 24, 3, padding=1, padding_mode="reflect"),
                nn.GroupNorm(3, 24),
                nn.ReLU(),
                nn.Conv2d(24, 48, 5, stride=2, padding=2, groups=24),
                nn.InstanceNorm2d(48),
                nn.Conv2d(48, 48, 3, padding=2, dilation=2, groups=48),
            )
            self.reader = nn.GRU(48, 20, bidirectional=True)

        def forward(self, x):
            x = self.features(x)
            x = functional.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), align_corners=False).sin()
            gate = functional.avg_pool2d(x.amax(1, keepdim=True), 2)
            x = x * functional.interpolate(gate, scale_factor=2.0, mode="bilinear")
            return self.reader(x.mean(2).permute(2, 0, 1))[0].permute(1, 0, 2).flatten(1)

    torch.manual_seed(0)
    torch.onnx.export(Network().eval(), torch.from_numpy(x), path, opset_version=17, dynamo=False)
    return path


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_an_engine_and_its_library_agree_with_onnxruntime(tmp_path):
    x = np.random.default_rng(0).normal(size=(1, 3, 36, 44)).astype(np.float32)
    path, engine = write_network(tmp_path / "all.onnx", x), tmp_path / "all.engine"
    pare("compile", path, "-o", engine, "--no-tune")
    pare("compile", engine, "--emit", "library", "-o", tmp_path)
    profile = pare("bench", engine, "--profile", "--iterations", 1)["profile"]
    assert [step["name"] for step in profile if step["method"] == "reference"] == []
    expected = run_onnxruntime(path, x).ravel()
    for threads in (1, 3):
        for context in (
            engine_context(engine, x.shape, threads),
            library_context(tmp_path / "liball.so", x.shape, threads),
        ):
            assert relative_error(context.run(x), expected) <= 1e-4
