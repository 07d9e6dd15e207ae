#!/bin/bash
# Runs programs on an emulated CPU with AVX-512 and VNNI, for machines that have neither:
#
#     tests/emulate/avx512.sh build/test_kernels build/test_engine
#
# Bochs boots Debian's kernel, without a display or a network, into a RAM disk that holds the
# programs, the plug-ins beside them, their libraries and tests/fixtures, all at the same paths.
# The exit status is that of the last program that failed, or 125 when the emulation itself fails.
# EMULATE_SECONDS limits the time (3600). Variables named PARE_* and ONEDNN_* are passed on.
#
# On a Zen 3 the boot takes 20 seconds, and programs run some 300 times slower than natively. The
# CPU is a Tiger Lake, which has no bf16 instructions: oneDNN computes bf16 there with AVX-512's.
set -euo pipefail

root=$(realpath "$(dirname "$0")/../..")
kernel=$root/build/emulate/vmlinuz

fail() {
    echo "avx512.sh: $*" >&2
    exit 125
}

install_packages() {
    local package missing=() as_root=()
    for package in bochs bochs-term bochsbios vgabios isolinux syslinux-common xorriso cpio \
        busybox-static; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' $package 2>&1) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${missing[@]}"
}

# The package is only unpacked: installing it would change how this machine boots.
fetch_kernel() {
    local package
    package=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends:/ { print $2 }')
    apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package" ||
        fail "cannot download Debian's kernel; try 'apt-get update'"
    dpkg-deb --fsys-tarfile ./linux-image-*.deb | tar -xO --wildcards './boot/vmlinuz-*' >vmlinuz
    install -D vmlinuz "$kernel"
}

copy_with_libraries() {
    cp --parents "$1" disk
    { ldd "$1" 2>&1 || true; } | sed -n 's|^[^/]*\(/.*\) (0x.*)$|\1|p' |
        xargs -r -d '\n' cp -L --parents -t disk
}

write_init() {
    cat <<EOF
#!/bin/busybox sh
busybox mount -t proc proc /proc
busybox mount -t sysfs sysfs /sys
busybox mount -t devtmpfs devtmpfs /dev
exec </dev/null >/dev/ttyS1 2>&1
busybox stty -F /dev/ttyS1 raw 115200
$(for name in "${!PARE_@}" "${!ONEDNN_@}"; do printf 'export %s=%q\n' "$name" "${!name}"; done)
# Under Bochs, binding a symbol on its first call can fault as it restores the vector registers.
export LD_BIND_NOW=1
cd $(printf %q "$root")
status=125
if busybox grep -q avx512_vnni /proc/cpuinfo; then
    status=0
    for program in $(printf '%q ' "${programs[@]}"); do
        echo "== \$program"
        "\$program" || status=\$?
    done
else
    echo "the emulated CPU has no AVX-512 VNNI"
fi
# Setting the port's mode waits until all that was written has left it.
echo "\$status" >/dev/ttyS2
busybox stty -F /dev/ttyS1 raw
busybox stty -F /dev/ttyS2 raw
busybox poweroff -f
EOF
}

make_ram_disk() {
    local program file
    mkdir -p disk/{bin,dev,proc,sys,tmp} "disk$root" cd
    cp /bin/busybox disk/bin
    cp -r --parents "$root/tests/fixtures" disk
    shopt -s nullglob
    for program in "${programs[@]}"; do
        for file in "$program" "$(dirname "$program")"/*.so; do
            [[ -e disk$file ]] || copy_with_libraries "$file"
        done
    done
    write_init >disk/init
    chmod +x disk/init
    (cd disk && find . | cpio --quiet -o -H newc) >cd/disk
}

# Linux is kept off the compacted XSAVE area and other features that the tests do not need.
# After a panic it triple-faults, which ends Bochs.
make_boot_image() {
    cp "$kernel" /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 cd
    echo "default vmlinuz initrd=disk console=ttyS0 quiet panic=-1 reboot=triple nokaslr" \
        "mitigations=off cryptomgr.notests clearcpuid=xsaves,xsavec,pku,fsrm" >cd/isolinux.cfg
    xorriso -report_about SORRY -as mkisofs -o cd.iso -b isolinux.bin -no-emul-boot \
        -boot-load-size 4 -boot-info-table cd 2>xorriso.log || fail "$(cat xorriso.log)"
}

run_bochs() {
    cat >bochsrc <<EOF
cpu: model=tigerlake, ips=200000000, reset_on_triple_fault=0
memory: guest=1536, host=1536
ata0-master: type=cdrom, path=cd.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=kernel.log
com2: enabled=1, mode=file, dev=output
com3: enabled=1, mode=file, dev=status
display_library: term
sound: driver=dummy
speaker: enabled=0
clock: sync=none
log: bochs.log
panic: action=fatal
EOF
    # Debian's Bochs starts in its debugger.
    printf 'continue\nquit\n' >commands
    touch output status kernel.log bochs.log
    TERM=vt100 timeout --foreground -s KILL "${EMULATE_SECONDS:-3600}" \
        nice bochs-bin -q -f bochsrc -rc commands </dev/null >screen 2>&1 &
    emulator=$!
    tail -n +1 -f -s 0.2 --pid=$emulator output
    wait $emulator || true
    emulator=
}

(($# > 0)) || fail "usage: tests/emulate/avx512.sh PROGRAM..."
programs=()
for program; do
    [[ -f $program && -x $program ]] || fail "'$program' is not a program"
    programs+=("$(realpath "$program")")
done

work=$(mktemp -d)
emulator=
trap '[[ -z $emulator ]] || kill $emulator; rm -rf "$work"' EXIT
cd "$work"
install_packages
[[ -s $kernel ]] || fetch_kernel
make_ram_disk
make_boot_image
run_bochs

status=$(tr -dc 0-9 <status)
if [[ -z $status ]]; then
    tail -n 15 kernel.log bochs.log screen >&2
    fail "the emulated machine stopped or ran out of time before the programs ended"
fi
exit "$status"
