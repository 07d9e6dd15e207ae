"""Workflows for a cluster: checked by Kubeflow's and Argo's tools, and run without containers."""

import graphlib
import json
import os
import re
import shutil
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from harness import BUILD, import_peer, pare, pare_error, run, skip_outside_ci
from train_support import write_idx

TRICKY = "{{workflow.name}} $(HOME) $$ é"
PIPELINE = f"""
version: 1
parameters: {{data: data, epochs: 1, least: 0.5, teacher: , none: "", frozen: [conv1, bn1]}}
steps:
  Dense_1: {{command: train, model: resnet8, data: "${{data}}", epochs: "${{epochs}}", lr: 0.05,
            batch-size: 8, teacher: "${{teacher}}", freeze: "${{frozen}}", threads: 1}}
  dense-1: {{command: evaluate, model: "${{Dense_1.output}}", data: "${{data}}"}}
  main: {{command: quantize, model: "${{Dense_1.output}}", data: "${{data}}", output: m.etlt}}
  "1": {{command: copy, if: "${{dense-1.top1}} >= ${{least}}", source: "${{main.output}}",
        output: good/}}
  never: {{command: copy, if: "${{dense-1.top1}} > 1", source: "${{main.output}}", output: bad/}}
  collect: {{command: execute, arguments: [echo, "{TRICKY}${{none}}", "${{dense-1.top1}}"]}}
"""
OPTIONS = ["--key-secret", "model-key", "--cpus", 1, "--memory", "2Gi", "--gpus", 2]
ENVIRONMENT = os.environ | {"PATH": f"{BUILD}:{os.environ['PATH']}", "PARE_KEY": "K"}


def export(folder, *options):
    (folder / "p.yaml").write_text(PIPELINE)
    write_idx(folder / "volume" / "data")
    mount = ["--mount", folder / "volume"]
    return pare("kubeflow", "p.yaml", *mount, *OPTIONS, *options, cwd=folder)


def read_v2(path, values):
    """Gives each task's command and what it waits for."""
    pipeline, platform = yaml.safe_load_all(path.read_text())
    declared = pipeline["root"]["inputDefinitions"]["parameters"]
    values = {name: item["defaultValue"] for name, item in declared.items()} | values
    commands, needs = {}, {}
    for name, task in pipeline["root"]["dag"]["tasks"].items():
        label = pipeline["components"][task["componentRef"]["name"]]["executorLabel"]
        container = pipeline["deploymentSpec"]["executors"][label]["container"]
        mounts = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"][label]
        assert mounts["pvcMount"][0]["constant"] == "workspace"
        assert not task["cachingOptions"]["enableCache"]
        assert ("accelerator" in container["resources"]) == (name == "dense-1")
        given = task["inputs"]["parameters"]
        own = {key: values[item["componentInputParameter"]] for key, item in given.items()}
        pattern = r"{{\$\.inputs\.parameters\['(.*?)'\]}}"
        commands[name] = fill(container, pattern, own)
        needs[name] = task.get("dependentTasks", [])
    return commands, needs


def read_v1(path, values):
    with tarfile.open(path, "r:gz") as archive:
        spec = yaml.safe_load(archive.extractfile("pipeline.yaml"))["spec"]
    values = {item["name"]: item["value"] for item in spec["arguments"]["parameters"]} | values
    templates = {template["name"]: template for template in spec["templates"]}
    commands, needs = {}, {}
    for task in templates[spec["entrypoint"]]["dag"]["tasks"]:
        template = templates[task["template"]]
        assert template["container"]["volumeMounts"][0]["name"] == spec["volumes"][0]["name"]
        assert template["metadata"]["labels"]["pipelines.kubeflow.org/enable_caching"] == "false"
        pattern = r"{{workflow\.parameters\.(.*?)}}"
        commands[task["name"]] = fill(template["container"], pattern, values)
        needs[task["name"]] = task.get("dependencies", [])
    return commands, needs


def fill(container, pattern, values):
    words = container["command"] + container["args"]
    words = [re.sub(pattern, lambda match: values[match[1]], word) for word in words]
    assert not any(re.search(r"{{|\$\(|\$\$", word) for word in words)
    return words


def run_tasks(commands, needs):
    """Tasks that are ready run at once, from a folder that is not the volume."""
    order = graphlib.TopologicalSorter(needs)
    order.prepare()
    with ThreadPoolExecutor() as pool:
        while ready := order.get_ready():
            jobs = [
                pool.submit(subprocess.run, commands[name], env=ENVIRONMENT, cwd="/", check=True)
                for name in ready
            ]
            assert all(job.result() for job in jobs)
            order.done(*ready)


@pytest.mark.parametrize(
    "options, read",
    [
        (["-o", "out.yaml"], read_v2),
        (["--format", "v1", "--host-path", "/data", "-o", "out.tar.gz"], read_v1),
    ],
    ids=["v2", "v1"],
)
def test_the_containers_commands_give_the_local_result(tmp_path, options, read):
    result = export(tmp_path, *options)
    commands, needs = read(tmp_path / result["output"], {"epochs": "12"})
    assert needs["main-3"] == needs["dense-1-2"] == ["dense-1"]
    run_tasks(commands, needs)

    write_idx(tmp_path / "data")
    local = pare("run", tmp_path / "p.yaml", "--set", "epochs=12", "--threads", 1, "-k", "K")
    volume = tmp_path / "volume"
    remote = json.loads((volume / "p.run" / "result.json").read_text())
    assert remote["stages"][0]["top1"] == local["stages"][0]["top1"] > 0.5
    assert remote["steps"][-1]["result"]["text"] == local["steps"][-1]["result"]["text"]
    assert remote["steps"][-1]["result"]["text"].startswith(TRICKY)
    models = [root / "p.run" / "Dense_1" / "model.onnx" for root in (volume, tmp_path)]
    assert models[0].read_bytes() == models[1].read_bytes()
    assert pare("analyze", volume / "good" / "m.etlt", "-k", "K")["macs"] > 0
    assert not (volume / "bad").exists() and (volume / "p.run" / "report.html").exists()


def test_gpus_go_to_the_named_steps_in_place_of_those_that_train(tmp_path):
    path = tmp_path / export(tmp_path, "--gpu-step", "main", "--gpu-step", "collect")["output"]
    pipeline, _ = yaml.safe_load_all(path.read_text())
    containers = [item["container"] for item in pipeline["deploymentSpec"]["executors"].values()]
    commands = [
        item["command"] + item["args"] for item in containers if "accelerator" in item["resources"]
    ]
    assert len(commands) == 2
    assert "main" in " ".join(commands[0]) and "collect" in " ".join(commands[1])


def test_the_v2_file_loads_with_the_sdk(tmp_path):
    components, parser = import_peer("kfp.components"), import_peer("google.protobuf.json_format")
    schema = import_peer("kfp.pipeline_spec.pipeline_spec_pb2")
    kubernetes = import_peer("kfp.kubernetes.kubernetes_executor_config_pb2")
    path = tmp_path / export(tmp_path)["output"]
    loaded = components.load_component_from_file(str(path))
    assert loaded.name == "p" and loaded.component_spec.inputs["epochs"].default == "1"
    pipeline, platform = yaml.safe_load_all(path.read_text())
    parser.ParseDict(pipeline, schema.PipelineSpec())
    parser.ParseDict(pipeline["deploymentSpec"], schema.PipelineDeploymentConfig())
    parser.ParseDict(platform, schema.PlatformSpec())
    for executor in platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"].values():
        parsed = parser.ParseDict(executor, kubernetes.KubernetesExecutorConfig())
        assert parsed.secret_as_env[0].key_to_env[0].env_var == "PARE_KEY"


@pytest.mark.slow
def test_the_v1_file_passes_argo_lint(tmp_path):
    argo = shutil.which("argo") or shutil.which("argo", path=BUILD / "argo" / "bin")
    if argo is None:
        pytest.skip("argo is not installed; `make argo` gets it with micromamba")
    path = tmp_path / export(tmp_path, "--format", "v1")["output"]
    subprocess.run([argo, "lint", "--offline", path], check=True)


def test_the_mpi_jobs_launcher_trains_on_two_ranks(tmp_path):
    if not (BUILD / "libpare_mpi.so").exists():
        skip_outside_ci("this build has no MPI")
    job = yaml.safe_load((tmp_path / export(tmp_path, "--format", "mpijob")["output"]).read_text())
    replicas = job["spec"]["mpiReplicaSpecs"]
    launcher, worker = (replicas[kind]["template"]["spec"]["containers"][0] for kind in replicas)
    assert (job["kind"], replicas["Worker"]["replicas"]) == ("MPIJob", 2)
    assert "command" not in worker and worker["resources"]["limits"]["nvidia.com/gpu"] == "2"
    slots = {"OMPI_MCA_rmaps_base_oversubscribe": "1"}
    subprocess.run(launcher["command"] + launcher["args"], env=ENVIRONMENT | slots, check=True)
    record = json.loads((tmp_path / "volume" / "p.run" / "Dense_1" / "step.json").read_text())
    assert record["result"]["workers"] == 2


@pytest.mark.parametrize(
    "options, expected",
    [
        (["--host-path", "/data"], "v2 mounts only claims"),
        (["--mount", "here"], "an absolute path"),
        (["--set", "main.key=hunter2"], "--key-secret"),
        (["--set", "data={{x}}"], "which the cluster would replace"),
        (["--format", "mpijob", "--step", "main"], "a step that trains or evaluates"),
        (["--workers", 4], "needs --format mpijob"),
    ],
)
def test_what_cannot_be_exported(tmp_path, options, expected):
    (tmp_path / "p.yaml").write_text(PIPELINE)
    message = pare_error("kubeflow", tmp_path / "p.yaml", *options, status=2)
    assert expected in message and "hunter2" not in message
    assert [path.name for path in tmp_path.iterdir()] == ["p.yaml"]


def test_a_path_off_the_volume_is_named(tmp_path):
    (tmp_path / "p.yaml").write_text(PIPELINE)
    done = run("pare", "kubeflow", tmp_path / "p.yaml", "--set", "data=../flowers")
    assert "uses '/mnt/flowers', which is not on the volume" in done.stderr


def test_an_output_off_the_volume_is_refused(tmp_path):
    steps = "{deploy: {model: m.onnx, repository: /srv/models}}"
    (tmp_path / "p.yaml").write_text(f"version: 1\nsteps: {steps}")
    assert "lost with its pod" in pare_error("kubeflow", tmp_path / "p.yaml")
