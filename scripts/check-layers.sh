#!/bin/bash
# Fails when a folder of src/ includes from one that comes after it in this list.
set -euo pipefail
cd "$(dirname "$0")/../src"

layers=(base kernels ops runtime ranks graph formats passes compiler data models tasks train prune
    quant recipe optimize serve workflow steps cli generate)

status=0
for folder in */; do
    if [[ " ${layers[*]} " != *" ${folder%/} "* ]]; then
        echo "src/$folder is not in the list of layers" >&2
        status=1
    fi
done
for ((i = 0; i + 1 < ${#layers[@]}; i++)); do
    later=$(IFS='|' && echo "${layers[*]:i+1}")
    if grep -rnE "^#include \"($later|\.\.)/" "${layers[i]}" >&2; then
        echo "src/${layers[i]} may include only from the folders before it" >&2
        status=1
    fi
done
exit $status
