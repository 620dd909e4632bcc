#!/bin/sh
# RootlessKit passes on no descriptor but the standard ones, so systemd's socket comes as standard input.
export LISTEN_PID=$$ LISTEN_FDS=1
exec dockerd --host fd:// "$@" 3<&0 </dev/null
