#!/bin/bash
# Fails when a folder of src/ includes from one that comes after it in this list, or when two
# modules include each other. A module is a header with the C file of the same name.
set -euo pipefail
cd "$(dirname "$0")/../src"

layers=(base kernels ops fuse runtime ranks numeric graph formats passes compiler device data models
    tasks measure train prune quant recipe jobs serve workflow report search compat steps api cli
    generate)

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

if grep -rn '^#include "prune/' quant >&2; then
    echo "src/prune and src/quant are siblings, and neither may include the other" >&2
    status=1
fi

# Each line is a module and one that it includes, in alphabetical order: a circle gives a line twice.
circles=$(grep -rE --include='*.[ch]' '^#include "' . |
    sed -E 's|^\./(.*)\.[ch]:#include "(.*)\.h".*|\1 \2|' | sort -u |
    awk '$1 != $2 { print ($1 < $2 ? $1 " and " $2 : $2 " and " $1) }' | sort | uniq -d)
if [[ -n $circles ]]; then
    echo "these modules include each other:"$'\n'"$circles" >&2
    status=1
fi
exit $status
