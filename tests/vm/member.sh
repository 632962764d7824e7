# shellcheck shell=bash
# What the guests of a cluster or a fabric share: names, a management network, and ssh between them.
# Guest N has 192.0.2.N/24 on mgmt, which has no RDMA device. It is called hostN, but 99 is `switches`.
export HOME=/run/tmp TMPDIR=/run/tmp
ulimit -l unlimited

# Covers a read-only file with standard input.
replace() {
    cat >"/run/${1##*/}" && mount --bind "/run/${1##*/}" "$1"
}

# join NAME: names this guest, and brings up its management network.
join() {
    hostname "$1"
    {
        printf '%s\n' '127.0.0.1 localhost' '192.0.2.99 switches'
        for host in {1..16}; do echo "192.0.2.$host host$host"; done
    } | replace /etc/hosts
    printf '%s\n' "root:x:0:0::$HOME:/bin/bash" 'sshd:x:99:99::/run/sshd:/bin/false' | replace /etc/passwd
    # A key exchange takes seconds under emulation, so one connection carries every command.
    printf '%s\n' 'IdentityFile /run/key' 'StrictHostKeyChecking no' 'UserKnownHostsFile /dev/null' 'LogLevel ERROR' \
        'KexAlgorithms curve25519-sha256' 'ControlMaster auto' 'ControlPath /run/ssh-%h' 'ControlPersist yes' |
        replace /etc/ssh/ssh_config
    install -m 600 /run/job/key /run/key
    for setting in /proc/sys/net/ipv6/conf/*/accept_dad; do echo 0 >"$setting"; done
    ip link set lo up
    ip link set eth0 name mgmt up
    ip address add "192.0.2.$HOST_NUMBER/24" dev mgmt
}

# serve GUEST...: starts sshd. Only host1 returns, once it reaches each of those guests.
serve() {
    mkdir /run/sshd
    /usr/sbin/sshd -e -f /dev/null -h /run/key -o AuthorizedKeysFile=/run/job/key.pub -o StrictModes=no \
        -o UsePAM=no -o "SetEnv=PATH=$PATH"
    ((HOST_NUMBER == 1)) || exec sleep infinity
    for guest; do
        until ssh "$guest" true &>/dev/null; do
            ((SECONDS < 300)) || exec ssh -v "$guest" false
            sleep 0.5
        done
    done
}
