# shellcheck shell=bash
# What the tests of other hosts share. Source this in the repository's root.

# Makes the scratch folder $work, with `offshoot` and `check-host` in bin/ and the image busybox.tar.
# That image is prepared here, at native speed, with the flags in $shape, and $root is its id.
# OFFSHOOT names the program to test.
prepare_work() {
    local target=${CARGO_TARGET_DIR:-target}
    local program=${OFFSHOOT:-$target/debug/offshoot} archive=$target/busybox-image.tar
    [ -x "$program" ] || { echo "$program is missing; run cargo build, or set OFFSHOOT" >&2 && exit 1; }
    scripts/setup busybox-static umoci
    . scripts/daemon.sh
    forget_settings

    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    mkdir "$work/bin"
    cp "$program" "$work/bin/offshoot"
    cp scripts/check-host "$work/bin"
    # A new archive would have other dates, and so miss the cache.
    [ -e "$archive" ] || make_busybox_image "$archive"
    cp "$archive" "$work/busybox.tar"
    shape='--vcpus 2 --memory-mib 128 --disk-mib 256'
    # shellcheck disable=SC2034,SC2086 # The caller reads the id, and the flags are plain words.
    root=$(cd "$work" && bin/offshoot from-image oci-archive:busybox.tar $shape --prepare)
}

make_busybox_image() {
    local dir=$work/image name
    mkdir -p "$dir/root/bin"
    cp /bin/busybox "$dir/root/bin"
    for name in $(busybox --list); do
        [ "$name" = busybox ] || ln -s busybox "$dir/root/bin/$name"
    done
    umoci init --layout "$dir/oci"
    umoci new --image "$dir/oci:busybox"
    umoci insert --rootless --image "$dir/oci:busybox" "$dir/root" /
    umoci gc --layout "$dir/oci"
    tar -cf "$1.partial" -C "$dir/oci" .
    mv "$1.partial" "$1"
    rm -r "$dir"
}
