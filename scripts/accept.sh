#!/bin/bash
# Runs the slow tests of the named files of tests/python, or of all. $PYTEST is the command.
#
# Training gains less from a second core than a second training does, and much else here uses only
# one. So two files run at a time, each on half of the cores, and the longest start first.
set -euo pipefail
cd "$(dirname "$0")/.."
logs=${PARE_BUILD:-build}/accept
mkdir -p "$logs"

if [[ -n ${LANE:-} ]]; then
    cores=$(python3 -c "import os; c = sorted(os.sched_getaffinity(0))
print(*(c[$LANE::2] or c), sep=',')")
    verdict=passed
    taskset -c "$cores" $PYTEST -m slow -s --basetemp "$logs/$1" "tests/python/test_$1.py" \
        >"$logs/$1.log" 2>&1 || verdict=FAILED
    echo "$1: $verdict in $((SECONDS / 60)) minutes; its figures are in $logs/$1.log"
    [[ $verdict == passed ]] && rm -rf "${logs:?}/$1"
    exit
fi

longest="real_low_bit real_flowers real_tao real_segmentation real_fashion real_detection zoo release"
all=$(grep -l 'mark\.slow' tests/python/test_*.py | sed 's|.*/test_||; s|\.py$||')
printf '%s\n' ${*:-$longest $all} | awk '!seen[$0]++' |
    xargs -P 2 -n 1 --process-slot-var=LANE scripts/accept.sh
