# The everyday commands. Each installs the Debian packages that it lacks; CMake does the building.
#
#   make          build/pare; with MPI_PACKAGES= it installs no MPI, and builds without if there is none
#   make install  into PREFIX, by default /usr/local; `make deb` makes build/pare_VERSION_ARCH.deb
#   make cuda     fetches CUDA and cuDNN into build/cuda, for a machine that has neither
#   make demo     the whole pipeline on Fashion-MNIST
#   make test     the quick tests
#   make peers    adds PyTorch, timm and OpenVINO (several GB), which more of the tests use
#   make accept   the slow checks: real training runs, a model zoo, and emulated CPUs; hours on
#                 two cores, so ONLY="zoo real_int8" picks files of tests/python
#   make sanitize the C tests under ASan and UBSan; `make threads` tries the runtime and the server under TSan
#   make fuzz     each fuzz target for FUZZ_SECONDS, seeded from the files that `make test` left
#   make coverage the share of the lines of src/ that the quick tests run
#   make bench    pare beside ONNX Runtime, OpenVINO and PyTorch
#   make arm      libpare_rt for 64-bit Arm, cross-compiled into build/arm
#   make lint     formatting, static analysis and the order of the folders

BUILD ?= build
VENV ?= $(BUILD)/venv
CMAKE_FLAGS ?=
PREFIX ?= /usr/local
MPI_PACKAGES ?= libopenmpi-dev openmpi-bin
JOBS ?= $(shell nproc)
FUZZ_SECONDS ?= 600

BUILD_PACKAGES = gcc libc6-dev cmake ninja-build pkg-config ca-certificates libdnnl-dev \
    libonnx-dev libprotobuf-c-dev protobuf-c-compiler libjpeg-dev libpng-dev libwebp-dev \
    libexif-dev libstb-dev libjansson-dev libyaml-dev libcurl4-openssl-dev zlib1g-dev \
    libxxhash-dev libsodium-dev libunistring-dev libpcre2-dev libarchive-dev libexpat1-dev \
    libmicrohttpd-dev libcmocka-dev $(MPI_PACKAGES)
FASHION_MNIST = /usr/share/datasets/fashion-mnist
INSTALL = scripts/install-packages.sh
PYTHON = $(VENV)/bin/python
PYTEST = PARE_BUILD=$(BUILD) $(PYTHON) -m pytest
C_FILES = $(shell find include src tests examples -name '*.[ch]' -o -name '*.cu' | sort)
NEON_FILES = $(wildcard src/kernels/neon/*.c)

# The paths that the analyzer follows in one function. At its own 225000, linting takes twice as long.
ANALYZER_NODES ?= 75000
TIDY = clang-tidy --quiet $(addprefix --extra-arg=,-Xclang -analyzer-config -Xclang \
    max-nodes=$(ANALYZER_NODES))

.PHONY: all packages configure everything install deb cuda arm demo test test-c test-python peers argo \
    sanitized sanitize fuzz threads coverage accept bench lint clean
.NOTPARALLEL:

all: configure
	cmake --build $(BUILD) -j $(JOBS) --target installed classify run_tensors

packages:
	@$(INSTALL) $(BUILD_PACKAGES)

configure: packages
	cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING $(CMAKE_FLAGS)

everything: configure
	cmake --build $(BUILD) -j $(JOBS)

install: all
	cmake --install $(BUILD) --prefix $(PREFIX)

deb: everything
	@$(INSTALL) dpkg-dev file
	cpack --config $(BUILD)/CPackConfig.cmake -B $(BUILD)

cuda:
	scripts/install-cuda.sh $(BUILD)/cuda

demo: all
	@$(INSTALL) dataset-fashion-mnist
	$(BUILD)/pare init --data $(FASHION_MNIST) -o $(BUILD)/demo/pipeline.yaml --force
	$(BUILD)/pare run $(BUILD)/demo/pipeline.yaml --workdir $(BUILD)/demo/run

$(VENV)/tests.installed: tests/requirements.txt
	@$(INSTALL) python3 python3-venv
	python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --no-compile -r $<
	touch $@

$(VENV)/peers.installed: tests/requirements-peers.txt tests/requirements-bare.txt \
                         $(VENV)/tests.installed
	$(PYTHON) -m pip install --quiet --no-compile -r $<
	$(PYTHON) -m pip install --quiet --no-compile --no-deps -r tests/requirements-bare.txt
	touch $@

peers: $(VENV)/peers.installed

test: test-c test-python

# With models as small as the tests', OpenMP's threads would spend much of the time spinning.
test-c test-python sanitize: export OMP_WAIT_POLICY = passive

test-c: everything
	@$(INSTALL) dataset-fashion-mnist
	ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure

test-python: everything $(VENV)/tests.installed
	@$(INSTALL) chromium clang dataset-fashion-mnist groff-base openssl time
	$(PYTEST) -m "not slow" --basetemp $(BUILD)/test-files $(PYTEST_FLAGS)

# These have builds of their own, in folders of build/.
variant = $(MAKE) --no-print-directory BUILD=$(BUILD)/$(1) VENV=$(VENV) CMAKE_FLAGS="-DPARE_CUDA=OFF $(2)"

sanitized:
	@$(INSTALL) clang libclang-rt-dev libomp-dev llvm
	$(call variant,clang-sanitize,-DCMAKE_C_COMPILER=clang -DPARE_SANITIZE=ON -DPARE_WERROR=ON) everything

sanitize: sanitized
	@$(INSTALL) dataset-fashion-mnist
	ctest --test-dir $(BUILD)/clang-sanitize -j $(JOBS) --output-on-failure

fuzz: sanitized
	python3 tests/fuzz/run.py --program $(BUILD)/clang-sanitize/fuzz --files $(BUILD)/test-files \
	    --seconds $(FUZZ_SECONDS) --jobs $(JOBS) $(ONLY)

threads: all $(VENV)/tests.installed
	$(call variant,threads,-DCMAKE_C_FLAGS=-fsanitize=thread) everything
	ctest --test-dir $(BUILD)/threads -j $(JOBS) --output-on-failure -R 'answers|base|binary|engine|loader'
	TSAN_OPTIONS=halt_on_error=1 PARE_TRAINER=$(abspath $(BUILD))/pare PARE_BUILD=$(BUILD)/threads \
	    $(PYTHON) -m pytest -m "not slow" tests/python/test_serve.py tests/python/test_serve_running.py

# Faults would damage the counters' files, and libraries that count are unfit for other programs.
# Threads share the counters, so a few of the branches' come out negative.
coverage: peers
	@$(INSTALL) gcovr
	find $(BUILD) -name '*.gcda' -delete
	$(call variant,coverage,-DCMAKE_C_FLAGS=--coverage) test \
	    PYTEST_FLAGS="-k 'not test_faults and not test_install and not library_exports'"
	gcovr --gcov-ignore-parse-errors --filter src/ --exclude src/device/cuda/ --print-summary --sort-uncovered \
	    --output $(BUILD)/coverage/files.txt $(BUILD)/coverage

arm:
	@$(INSTALL) cmake ninja-build gcc-aarch64-linux-gnu libc6-dev-arm64-cross
	cmake -S . -B $(BUILD)/arm -G Ninja --log-level=WARNING -DPARE_RUNTIME_ONLY=ON -DPARE_WERROR=ON \
	    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
	    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc
	cmake --build $(BUILD)/arm -j $(JOBS)

argo:
	! command -v micromamba >/dev/null || test -x $(BUILD)/argo/bin/argo || \
	    micromamba create -q -y -p $(abspath $(BUILD))/argo -c conda-forge argo-cli

accept: everything arm peers argo
	@$(INSTALL) dataset-fashion-mnist dpkg-dev file git qemu-user time
	PARE_BUILD=$(BUILD) PYTEST="$(PYTHON) -m pytest" scripts/accept.sh $(ONLY)
	grep -qw avx512_bf16 /proc/cpuinfo || \
	    tests/emulate/avx512.sh $(addprefix $(BUILD)/test_,engine products binary train_backend)

$(VENV)/bench/installed: bench/requirements.txt $(VENV)/tests.installed
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile -r $<
	touch $@

bench: all peers $(VENV)/bench/installed
	@$(INSTALL) time
	$(PYTHON) bench/compare.py --pare $(BUILD)/pare --folder $(BUILD)/zoo \
	    --peers $(VENV)/bench/bin/python $(BENCH_FLAGS)

lint: everything $(VENV)/tests.installed
	@$(INSTALL) clang-format clang-tidy libomp-dev libc6-dev-arm64-cross
	scripts/check-layers.sh
	@clang-format --dry-run --Werror $(C_FILES)
	@printf '%s\n' $(filter-out $(NEON_FILES),$(filter %.c,$(C_FILES))) | \
	    xargs -P $(JOBS) -n 1 $(TIDY) -p $(BUILD)
	$(TIDY) $(NEON_FILES) -- --target=aarch64-linux-gnu -std=c11 -D_GNU_SOURCE \
	    -Iinclude -Isrc -isystem /usr/aarch64-linux-gnu/include
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy --strict --ignore-missing-imports --follow-imports=skip bench
	rm -rf $(BUILD)/python
	cmake --install $(BUILD) --prefix $(BUILD)/python/pare --component python >/dev/null
	$(PYTHON) -m mypy --strict $(BUILD)/python/pare

clean:
	rm -rf $(BUILD)
