#!/usr/bin/env bash
# hosts.sh COUNT COMMAND...: runs the command on host1 of COUNT hosts, which are namespaces that end with it. They
# share the files, and a bridge that leads nowhere else. `link-bytes` is left holding what host2 sent and received.
#
# A launcher inside calls this script again in place of ssh: hosts.sh [OPTION...] HOST COMMAND...
set -euo pipefail
own_namespaces=(--net --uts --ipc --mount)

become() {
  hostname "$1"
  mount -t tmpfs none /dev/shm
  mount -t sysfs none /sys
  mkdir "$HOSTS_FOLDER/$1"
  ip link set lo up
}

plug() {
  ip link add name "port$1" master switch up type veth peer name wire netns "$2"
  nsenter -t "$2" --net sh -ec "ip address add 192.168.77.$1/24 dev wire; ip link set dev wire up"
}

if [[ -z ${HOSTS_FOLDER:-} ]]; then
  ((EUID == 0)) || own_namespaces+=(--map-root-user)
  HOSTS_FOLDER=$(mktemp -d)
  trap 'rm -rf "$HOSTS_FOLDER"' EXIT
  PATH=$PATH:/usr/sbin HOSTS_FOLDER=$HOSTS_FOLDER unshare "${own_namespaces[@]}" --pid --kill-child --mount-proc "$0" "$@"
elif (($$ == 1)); then
  count=$1
  shift
  for n in $(seq "$count"); do echo "192.168.77.$n host$n"; done >"$HOSTS_FOLDER/names"
  echo "127.0.0.1 localhost" >>"$HOSTS_FOLDER/names"
  mount --bind "$HOSTS_FOLDER/names" /etc/hosts
  become host1
  ip link add name switch up type bridge
  export -f become
  for n in $(seq 2 "$count"); do
    # The host lives for as long as the process that says that it is ready.
    exec {ready}< <(exec unshare "${own_namespaces[@]}" bash -ec "become host$n; echo \$\$; exec sleep infinity")
    read -r -u "$ready" pid
    echo "$pid" >"$HOSTS_FOLDER/host$n/pid"
    plug "$n" "$pid"
  done
  plug 1 $$
  status=0
  TMPDIR=$HOSTS_FOLDER/host1 "$@" || status=$?
  cat /sys/class/net/port2/statistics/{rx,tx}_bytes >link-bytes
  exit "$status"
else
  while [[ $1 == -* ]]; do shift; done
  home=$HOSTS_FOLDER/$1
  shift
  exec env -i PATH=/usr/bin:/bin HOME="$HOME" TMPDIR="$home" \
    nsenter -t "$(<"$home/pid")" "${own_namespaces[@]}" sh -c "$*"
fi
