#!/bin/sh
# two_hosts.sh COMMAND...: runs it on the first of two hosts, 10.0.0.1 and 10.0.0.2, which one virtual cable joins.
# Each has its own network, name and shared memory, and neither has a route to anything else.
# two_hosts.sh 10.0.0.N COMMAND... stands in for ssh between them.
set -e
while case $1 in -*) true ;; *) false ;; esac; do shift; done
case $1 in
10.0.0.*)
    host=host${1##*.}
    shift
    exec ip netns exec "$host" unshare --uts --ipc sh -c "hostname $host; mount -t tmpfs tmpfs /dev/shm; $*"
    ;;
inside)
    shift
    mount -t tmpfs tmpfs /run
    printf '127.0.0.1 localhost\n10.0.0.1 host1\n10.0.0.2 host2\n' > /run/hosts
    mount --bind /run/hosts /etc/hosts
    for n in 1 2; do ip netns add host$n; done
    ip link add name cable netns host1 type veth peer name cable netns host2
    for n in 1 2; do
        ip -n host$n address add 10.0.0.$n/24 dev cable
        ip -n host$n link set cable up
        ip -n host$n link set lo up
    done
    for n in 1 2; do
        until ip -n host$n link show cable | grep -q 'state UP'; do sleep 0.1; done
    done
    hostname host1
    exec ip netns exec host1 "$@"
    ;;
*) exec unshare --map-root-user --mount --net --uts "$0" inside "$@" ;;
esac
