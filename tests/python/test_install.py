"""pare, installed away from its build: by CMake, from the .deb, and by pip."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml
from harness import BUILD, ROOT, pare

PIPELINE = {
    "train": {"model": "resnet8", "epochs": 1, "data": "images"},
    "quantize": {"model": "${train.output}", "data": "images"},
    "compile": {"model": "${quantize.output}"},
    "deploy": {"model": "${compile.output}", "repository": "models"},
}
ENGINE = ROOT / "tests" / "fixtures" / "engine-1.engine"

# file_read is a name that the library uses inside.
PROGRAM = """
#include <pare/runtime.h>
#include <stdio.h>
int file_read(void) { return 0; }
int main(int count, char **words) {
    pare_engine *engine;
    pare_context *context;
    return pare_engine_load(words[count - 1], &engine, NULL) || file_read() ||
           pare_context_create(engine, 1, 2, &context, NULL) || pare_context_run(context, NULL) ||
           puts(pare_version()) < 0;
}
"""
STEP_PROGRAM = """
#include <pare/pare.h>
#include <stdio.h>
int main(void) {
    char *result;
    return pare_step_run("info", NULL, &result, NULL) || puts(result) < 0;
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(user C)
find_package(pare 0.1 REQUIRED)
foreach(library rt rt_static)
    add_executable(${library} main.c)
    target_link_libraries(${library} pare::${library})
endforeach()
"""


def tool(*words, cwd=None, **variables):
    env = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, cwd=cwd, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_pipeline(program, trained, folder):
    shutil.copytree(trained / "images", folder / "images")
    text = yaml.safe_dump({"version": 1, "steps": PIPELINE}, sort_keys=False)
    (folder / "pipeline.yaml").write_text(text)
    tool(program, "run", "pipeline.yaml", cwd=folder)
    assert (folder / "models" / "model" / "1" / "model.engine").exists()


def flags_for(prefix, *options):
    return tool("pkg-config", *options, PKG_CONFIG_PATH=prefix / "lib" / "pkgconfig").split()


def check_runtime(prefix, folder):
    version = pare("info")["version"] + "\n"
    (folder / "main.c").write_text(PROGRAM)
    tool("cc", "main.c", *flags_for(prefix, "--cflags", "--libs", "pare_rt"), cwd=folder)
    assert tool(folder / "a.out", ENGINE, LD_LIBRARY_PATH=prefix / "lib") == version
    assert "[libpare_rt.so.0]" in tool("readelf", "-d", folder / "a.out")
    static = flags_for(prefix, "--static", "--cflags", "--libs", "pare_rt")
    tool("cc", "-static", "main.c", *static, cwd=folder)
    assert tool(folder / "a.out", ENGINE) == version

    (folder / "CMakeLists.txt").write_text(PROJECT)
    tool("cmake", "-B", "out", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=folder)
    tool("cmake", "--build", "out", cwd=folder)
    assert (
        tool(folder / "out" / "rt", ENGINE) == tool(folder / "out" / "rt_static", ENGINE) == version
    )


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It has been moved since it was installed."""
    folder = tmp_path_factory.mktemp("installed")
    tool("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "second")


def test_the_installed_program_runs_a_pipeline(prefix, trained, tmp_path):
    check_pipeline(prefix / "bin" / "pare", trained, tmp_path)
    assert "evaluate" in tool(prefix / "lib" / "pare" / "tao" / "tao", "--help")
    for path in (prefix / "bin" / "pare", prefix / "lib" / "libpare.so"):
        assert str(BUILD) not in tool("readelf", "-d", path)


def test_programs_build_against_the_runtime(prefix, tmp_path):
    check_runtime(prefix, tmp_path)


@pytest.mark.parametrize("library", ["-lpare", "-l:libpare.a"])
def test_programs_build_against_libpare_and_find_its_plug_in(prefix, library, tmp_path):
    (tmp_path / "main.c").write_text(STEP_PROGRAM)
    flags = flags_for(prefix, "--cflags", "--libs", "pare")
    if library != "-lpare":
        others = flags_for(prefix, "--print-requires-private", "pare")
        text = (prefix / "lib" / "pkgconfig" / "pare.pc").read_text()
        own = re.search("Libs.private: (.*)", text)[1].replace("${libdir}", str(prefix / "lib"))
        flags = [library if flag == "-lpare" else flag for flag in flags]
        flags += flags_for(prefix, "--libs", *others) + own.split()
    tool("cc", "main.c", *flags, cwd=tmp_path)
    assert json.loads(tool(tmp_path / "a.out", LD_LIBRARY_PATH=prefix / "lib")) == pare("info")


def test_the_man_page_has_all_that_help_does(prefix):
    command = ["groff", "-man", "-ww", "-Tutf8", "-P-cbou", prefix / "share/man/man1/pare.1"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    for name in re.findall(r"^  (\w+) ", tool(BUILD / "pare", "--help"), re.M)[:-1]:
        assert f"pare {name}" in done.stdout
        assert set(re.findall(r"--[\w-]+", tool(BUILD / "pare", name, "--help"))) <= set(
            re.findall(r"--[\w-]+", done.stdout)
        )


@pytest.mark.slow
def test_the_runtime_builds_and_installs_alone(tmp_path):
    options = ["-DPARE_RUNTIME_ONLY=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON"]
    tool("cmake", "-S", ROOT, "-B", tmp_path / "build", *options)
    tool("cmake", "--build", tmp_path / "build", "-j", len(os.sched_getaffinity(0)))
    tool("cmake", "--install", tmp_path / "build", "--prefix", tmp_path / "usr")
    needed = re.findall(
        r"NEEDED.*\[(\w+)", tool("readelf", "-d", tmp_path / "usr/lib/libpare_rt.so")
    )
    assert set(needed) <= {"libc", "libm", "ld"}
    check_runtime(tmp_path / "usr", tmp_path)


@pytest.mark.slow
def test_the_debian_package(trained, tmp_path):
    tool("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("pare_*.deb")
    depends = tool("dpkg-deb", "--field", package, "Depends")
    assert "libdnnl" in depends and "libmicrohttpd" in depends and "-dev" not in depends
    tool("dpkg-deb", "--extract", package, tmp_path / "root")
    check_pipeline(tmp_path / "root/usr/bin/pare", trained, tmp_path)
    check_runtime(tmp_path / "root/usr", tmp_path)


@pytest.mark.slow
def test_pip_installs_the_last_commit(trained, tmp_path):
    scripts = tmp_path / "venv" / "bin"
    tool(sys.executable, "-m", "venv", tmp_path / "venv")
    tool(scripts / "pip", "install", f"git+{ROOT.as_uri()}")
    check_pipeline(scripts / "pare", trained, tmp_path)
    code = (
        "import pare, pathlib; pare.run('pipeline.yaml', recreate=True); "
        "image = next(pathlib.Path('images').glob('*/*')); "
        "print(len(pare.Engine('models/model/2/model.engine').predict(image, top=2)['top']))"
    )
    assert tool(scripts / "python", "-c", code, cwd=tmp_path) == "2\n"
