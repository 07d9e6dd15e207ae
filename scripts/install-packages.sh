#!/bin/bash
# Installs those of the named Debian packages that are missing, with sudo unless run as root.
set -euo pipefail

if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian; make sure that the equivalents of these are installed: $*" >&2
    exit 0
fi

missing=()
for package in "$@"; do
    # A package may be installed for several architectures, so any one line counts.
    [[ $(dpkg-query -Wf '${db:Status-Status}\n' "$package" 2>&1) =~ (^|$'\n')installed ]] ||
        missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

echo "Installing ${missing[*]}" >&2
as_root=()
((EUID == 0)) || as_root=(sudo)
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}"
