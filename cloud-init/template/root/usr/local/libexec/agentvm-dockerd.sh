#!/bin/sh
# Runs inside RootlessKit's namespaces, where /run holds links to the guest's own files. Docker needs these names.
rm -f /run/containerd /run/docker /run/xtables.lock
# RootlessKit passes on no descriptor but the standard ones, so systemd's socket comes as standard input.
export LISTEN_PID=$$ LISTEN_FDS=1
exec dockerd --host fd:// "$@" 3<&0 </dev/null
