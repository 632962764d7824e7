#!/bin/sh
# Starts a rank on a host that ssh has reached. If the host lacks the program, the head sends it.
#
# The head joins these lines into one, which every login shell can pass on. So each line ends where
# a space may follow, and none has a single quote, a backslash or an exclamation mark.
path=$1 join=$2 request=$3 machine=$4 bytes=$5;

# Another user may have put anything at the same path, as in /tmp. So each part of the path must be
# ours or root's, and not writable by everyone. A sticky folder may be, and a link has no mode.
is_trusted() {
    part=$1;
    case $part in /*) ;; *) return 1 ;; esac;
    while [ -n "$part" ]; do
        [ -n "$(find "$part" -prune "(" -user 0 -o -user "$(id -u)" ")" "(" -type l -o -type d -perm -1000 -o -not -perm -002 ")" 2>/dev/null)" ] ||
            return 1;
        part=${part%/*};
    done;
};
for program in "$path" "$(command -v ibv_pingpong)"; do
    is_trusted "$program" && is_trusted "$(readlink -f "$program")" &&
        "$program" mesh --rank </dev/null 2>/dev/null | grep -qF "$join" &&
        exec "$program" mesh --rank;
done;

if [ "$(uname -m)" = "$machine" ]; then :; else
    echo "this host is $(uname -m) and the head is $machine, so install this release of ibv_pingpong here" >&2;
    exit 1;
fi;

# The copy has no name by the time that it is filled, so nothing stays behind however the run ends.
for parent in "${XDG_RUNTIME_DIR-}" "${TMPDIR-}" /tmp /var/tmp /dev/shm "${HOME-}"; do
    [ -d "$parent" ] || continue;
    folder=$(mktemp -d "$parent/pingpong.XXXXXX" 2>/dev/null) || continue;
    copy=$folder/ibv_pingpong;
    if dd if=/dev/zero of="$copy" bs="$bytes" count=1 2>/dev/null &&
        chmod 700 "$copy" && [ -x "$copy" ]; then
        exec 3<"$copy";
        rm -r "$folder";
        echo;
        echo "$request";
        head -c "$bytes" >/proc/self/fd/3 || exit 1;
        [ "$(wc -c </proc/self/fd/3)" -eq "$bytes" ] && exec /proc/self/fd/3 mesh --rank;
        echo "the copy was cut short" >&2;
        exit 1;
    fi;
    rm -r "$folder";
done;
echo "no temporary folder of this host can hold a program, so install ibv_pingpong here" >&2;
exit 1
