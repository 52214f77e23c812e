# shellcheck shell=bash
# What the manual's samples take for granted: a sandbox `$id`, and some files.

export CARGO_HOME=${CARGO_HOME:-$HOME/.cargo} RUSTUP_HOME=${RUSTUP_HOME:-$HOME/.rustup}
export XDG_CACHE_HOME=${XDG_CACHE_HOME:-$HOME/.cache} HOME=$OFFSHOOT_TEST_ALLOWED
mkdir -p project ~/data/{in,out} ~/mounts/data/s3 ~/.docker
echo 'def test_nothing(): pass' >project/test_it.py
touch project/out.csv
echo ERROR >~/mounts/data/s3/log
cp "$APP" app.tar
ln -s "$KERNEL" vmlinux
ln -s "$ROOTFS" root.ext4

# The pages share a daemon, so an earlier one may have built the snapshot.
offshoot() {
    if [ "$1" = build ] && [ "$2" != --prepare ] && "$OFFSHOOT" snapshot-info "${*: -1}" >/dev/null 2>&1; then
        return
    fi
    "$OFFSHOOT" "$@"
}

# For a verb that runs until Ctrl-C. It must still be running then.
briefly() {
    local status=0
    timeout --signal INT 5 "$OFFSHOOT" "${@:2}" || status=$?
    [ "$status" -eq 124 ]
}

# Without hardware KVM, a program that embeds the library runs in the emulated host.
cargo() {
    if [ "$1" = run ] && ! grep -q 'vmx\|svm' /proc/cpuinfo; then
        local -x CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER="$OFFSHOOT emulate --"
    fi
    command cargo "$@"
}

id=$(offshoot spawn --tag python --egress none)
offshoot exec "$id" -- mkdir /work
