#!/bin/bash
# Puts NVIDIA's compiler, cuBLAS and cuDNN in a folder, from their wheels on PyPI (1.5 GB unpacked).
set -euo pipefail
folder=$(realpath -m "$1")
"$(dirname "$0")/install-packages.sh" g++ python3 python3-venv

python3 -m venv "$folder/venv"
"$folder/venv/bin/pip" install --quiet --no-deps --upgrade --target "$folder/wheels" \
    nvidia-cuda-{nvcc,crt,nvrtc}==13.0.88 nvidia-nvvm==13.0.88 nvidia-cuda-runtime==13.0.96 \
    nvidia-cuda-cccl==13.0.85 nvidia-cublas==13.1.0.3 nvidia-cudnn-cu13==9.19.0.56

# The layout and the names that nvcc and CMake look for.
cp -rlf "$folder"/wheels/nvidia/{cu13,cudnn}/* "$folder"
rm -r "$folder/wheels" "$folder/venv"
ln -sfn lib "$folder/lib64"
for library in "$folder"/lib/lib{cudart,cublas,cublasLt}.so.13; do
    ln -sf "$(basename "$library")" "${library%.13}"
done
