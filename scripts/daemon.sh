# shellcheck shell=bash
# One daemon for a test script and for those that it runs. Source this in the repository's root.

# Drops the user's own settings, but for the size of the emulated host.
forget_settings() {
    local mib=${OFFSHOOT_EMULATED_MEMORY_MIB:-}
    unset "${!FORKD_@}" "${!OFFSHOOT_@}"
    export OFFSHOOT_EMULATED_MEMORY_MIB=$mib
}

# Starts the daemon in a home of its own, unless a calling script has done so. It ends with the
# script that started it. OFFSHOOT names the program to test. OFFSHOOT_TEST_WORK is a scratch folder.
# The home starts as a copy of $first_home, if that is set. Arguments go to `offshoot serve`.
# shellcheck disable=SC2120
start_daemon() {
    [ -z "${OFFSHOOT_TEST_WORK:-}" ] || return 0
    local program=${OFFSHOOT:-${CARGO_TARGET_DIR:-target}/debug/offshoot} work daemon
    [ -x "$program" ] || { echo "$program is missing; run cargo build, or set OFFSHOOT" >&2 && exit 1; }

    work=$(mktemp -d)
    forget_settings
    export OFFSHOOT=$work/offshoot OFFSHOOT_HOME=$work/home OFFSHOOT_URL=
    export OFFSHOOT_TEST_WORK=$work OFFSHOOT_TEST_ALLOWED=$work/allowed
    export no_proxy=127.0.0.1,${no_proxy:-${NO_PROXY:-localhost}}
    trap stop_daemon EXIT
    trap 'exit 130' INT TERM
    # A build may replace the program meanwhile.
    cp "$program" "$OFFSHOOT"
    mkdir "$OFFSHOOT_TEST_ALLOWED"
    [ -z "${first_home:-}" ] || cp -a --reflink=auto "$first_home" "$OFFSHOOT_HOME"
    : >"$work/daemon.log"
    "$OFFSHOOT" serve --bind 127.0.0.1:0 --allow-path "$OFFSHOOT_TEST_ALLOWED" "$@" \
        </dev/null >>"$work/daemon.log" 2>&1 &
    daemon=$!

    until [ -n "$OFFSHOOT_URL" ]; do
        kill -0 "$daemon" 2>/dev/null || { echo "The daemon did not start." >&2 && exit 1; }
        sleep 0.2
        OFFSHOOT_URL=$(sed -n 's/^Offshoot is listening on //p' "$work/daemon.log")
    done
}

# Prints the cached home that has the snapshot `python`. The Rust tests use the same one.
python_home() {
    scripts/test-snapshot python build recipes/python-numpy
}

start_daemon_with_python() {
    [ -n "${OFFSHOOT_TEST_WORK:-}" ] || first_home=$(python_home)
    start_daemon
}

# Exits with the given status, or with that of the last command.
# shellcheck disable=SC2120
stop_daemon() {
    local status=${1:-$?}
    "$OFFSHOOT" stop || status=1
    [ "$status" -eq 0 ] || tail -n 40 "$OFFSHOOT_TEST_WORK/daemon.log" >&2
    rm -rf "$OFFSHOOT_TEST_WORK"
    exit "$status"
}

# Fails if any sandbox runs. It kills those, so that they are not blamed on what comes next.
no_sandbox_is_left() {
    local left
    left=$("$OFFSHOOT" ls --json) || return 1
    [ "$left" != '[]' ] || return 0
    echo "Sandboxes were left behind: $left" >&2
    "$OFFSHOOT" kill --all >&2
    return 1
}
