# Sourced by each service, which defines install, start and stop, and then calls `dispatch "$@"`.
# A service listens on loopback only and keeps everything in $home. `start` ends by writing $home/env, with one
# NAME=value line for each variable that a client needs; the tests take that file to mean that it runs.
set -euo pipefail
services=${GREENPIPE_SERVICES:-/var/tmp/greenpipe-services}
home=$services/$(basename "$0")
export PATH=$PATH:/usr/sbin:/sbin

apt_install() {
  dpkg -s "$@" >/dev/null 2>&1 && return
  # Installing a package must not start its system-wide daemon.
  if [ ! -e /usr/sbin/policy-rc.d ]; then
    printf '#!/bin/sh\nexit 101\n' > /usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
    trap 'rm -f /usr/sbin/policy-rc.d' EXIT
  fi
  apt-get -qq -o DPkg::Lock::Timeout=600 update
  DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 install --no-install-recommends "$@" >/dev/null
}

# wait_until SECONDS COMMAND ...
wait_until() {
  local deadline=$((SECONDS + $1)); shift
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || { echo "Gave up waiting for: $*. The logs are in $home." >&2; return 1; }
    sleep 0.1
  done
}

# runs NAME: whether $home/NAME.pid holds a live process that is that program.
runs() { [ -s "$home/$1.pid" ] && grep -qsa "$1" "/proc/$(head -n1 "$home/$1.pid")/cmdline"; }
has_ended() { ! runs "$1"; }
end() { if runs "$1"; then kill "${2:--TERM}" "$(head -n1 "$home/$1.pid")"; wait_until 60 has_ended "$1"; fi; }

dispatch() {
  mkdir -p "$home"
  case ${1:-} in
    install) install ;;
    start) install; start ;;
    stop) rm -f "$home/env"; stop ;;
    *) echo "Usage: $0 install|start|stop" >&2; exit 2 ;;
  esac
}
