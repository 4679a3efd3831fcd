#!/bin/sh
# Each script of the .deb and the .rpm is this file, and a call to one of its functions.
set -e

SOCKET=kubemoor-balancer.socket
SERVICE=kubemoor-balancer.service
CONFIG=/etc/kubemoor/balancer.yaml
PREVIOUS=/usr/lib/kubemoor.previous
DROP_IN=/etc/systemd/system/$SERVICE.d/90-kubemoor-previous-release.conf
# A balancer starts within a second or two. This leaves time to go back before the Node is NotReady.
START_TIMEOUT=15

has_systemd() {
  [ -d /run/systemd/system ]
}

is_adopted() {
  for unit in $SOCKET $SERVICE; do
    if systemctl --quiet is-enabled "$unit" 2>/dev/null || systemctl --quiet is-active "$unit" 2>/dev/null; then return 0; fi
  done
  return 1
}

# Hard links keep the old files while the package manager replaces them. With the drop-in, they are kept already.
keep_running_release() {
  if has_systemd && is_adopted && [ -d /usr/lib/kubemoor ] && [ ! -e $DROP_IN ]; then
    rm -rf $PREVIOUS
    cp -al /usr/lib/kubemoor $PREVIOUS
  fi
}

forget_previous_release() {
  rm -rf $PREVIOUS $DROP_IN
  if [ -d "${DROP_IN%/*}" ]; then rmdir --ignore-fail-on-non-empty "${DROP_IN%/*}"; fi
  if has_systemd; then systemctl daemon-reload; fi
}

# The drop-in also holds after a crash or a reboot, when the new release would take the node down.
fall_back() {
  echo "kubemoor: $1" >&2
  if [ -d $PREVIOUS ]; then
    mkdir -p "${DROP_IN%/*}"
    printf '[Service]\nExecStart=\nExecStart=%s/kubemoor balancer --config=%s\n' $PREVIOUS $CONFIG >$DROP_IN
    systemctl daemon-reload
    if [ "$2" = restart ]; then
      # The failed start may have begun to close the socket, and this waits for that.
      systemctl stop $SERVICE $SOCKET
      systemctl start $SOCKET $SERVICE
    fi
    echo "kubemoor: The balancer stays on the previous release. Install another, or correct the cause and run: kubemoor adopt node" >&2
  fi
  exit 1
}

start_new_release() {
  if has_systemd; then systemctl daemon-reload; fi
  # A unit in /etc hides the package's, and may run another kubemoor.
  if ! has_systemd || ! is_adopted || [ -e /etc/systemd/system/$SERVICE ]; then
    forget_previous_release
    return
  fi
  # The balancer has a bundle of its own. This loads the other, which revert needs.
  if ! timeout $START_TIMEOUT /usr/lib/kubemoor/kubemoor --version >/dev/null; then
    fall_back "The new release does not run, so the balancer was not restarted."
  fi
  if ! timeout $START_TIMEOUT /usr/lib/kubemoor/kubemoor balancer --config=$CONFIG --print-config >/dev/null; then
    fall_back "The new release does not run with $CONFIG, so the balancer was not restarted."
  fi
  if systemctl --quiet is-active $SERVICE; then
    rm -f $DROP_IN
    systemctl daemon-reload
    if ! timeout $START_TIMEOUT systemctl restart $SERVICE; then
      fall_back "The new release's balancer did not start. See: journalctl -u $SERVICE" restart
    fi
  fi
  forget_previous_release
}

refuse_while_in_use() {
  if is_adopted; then
    echo "kubemoor: This node reaches its apiservers through the balancer, and would be cut off. First run: kubemoor revert node" >&2
    exit 1
  fi
  if systemctl cat kubelet.service 2>/dev/null | grep -q '^ExecStartPre=[^-].*kubemoor'; then
    echo "kubemoor: kubelet.service runs kubemoor, and would not start again. First remove that line; see: systemctl cat kubelet" >&2
    exit 1
  fi
}
