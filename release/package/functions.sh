#!/bin/sh
# Each script of the .deb and the .rpm is this file, and a call to one of its functions.
set -e

SOCKET=kubemoor-balancer.socket
SERVICE=kubemoor-balancer.service
CONFIG=/etc/kubemoor/balancer.yaml
INSTALLED=/usr/lib/kubemoor
# While this folder exists, /usr/bin/kubemoor runs the release in it. That also holds after a crash or a reboot.
PREVIOUS=$INSTALLED.previous
# The previous release is here while it is copied, and while the new balancer has its trial.
ASIDE=$INSTALLED.aside
# A failed upgrade to 0.2.0 left this, which would keep the service on a folder that is gone.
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

# Hard links keep the old files while the package manager replaces them. After a failed upgrade, the good ones are kept already.
keep_running_release() {
  if [ -d $INSTALLED ] && [ ! -d $PREVIOUS ]; then
    rm -rf $ASIDE
    cp -al $INSTALLED $ASIDE
    mv $ASIDE $PREVIOUS
  fi
}

set_previous_release_aside() {
  if [ -d $PREVIOUS ]; then
    rm -rf $ASIDE
    mv $PREVIOUS $ASIDE
  fi
  rm -f $DROP_IN
  if [ -d "${DROP_IN%/*}" ]; then rmdir --ignore-fail-on-non-empty "${DROP_IN%/*}"; fi
  if has_systemd; then systemctl daemon-reload; fi
}

forget_previous_release() {
  set_previous_release_aside
  rm -rf $ASIDE
}

give_up() {
  echo "kubemoor: $1" >&2
  if [ -d $PREVIOUS ]; then
    echo "kubemoor: Every command stays on the previous release. Install another, or correct the cause and install this one again." >&2
  fi
  exit 1
}

accepts_config() {
  timeout $START_TIMEOUT "$1/kubemoor" balancer --config=$CONFIG --print-config >/dev/null
}

restart_balancer() {
  set_previous_release_aside
  if timeout $START_TIMEOUT systemctl restart $SERVICE; then return; fi
  if [ -d $ASIDE ]; then
    mv $ASIDE $PREVIOUS
    # The failed start may have begun to close the socket, and this waits for that.
    systemctl stop $SERVICE $SOCKET
    systemctl start $SOCKET $SERVICE
  fi
  give_up "The new release's balancer did not start. See: journalctl -u $SERVICE"
}

start_new_release() {
  if has_systemd; then systemctl daemon-reload; fi
  # The balancer has a bundle of its own. This loads the other, which node-ip and revert need.
  if [ -d $PREVIOUS ] && ! timeout $START_TIMEOUT $INSTALLED/kubemoor --version >/dev/null; then
    give_up "The new release does not run, so the balancer was not restarted."
  fi
  # A unit in /etc hides the package's, and may run another kubemoor.
  if has_systemd && is_adopted && [ ! -e /etc/systemd/system/$SERVICE ]; then
    if ! accepts_config $INSTALLED; then
      if [ -d $PREVIOUS ] && ! accepts_config $PREVIOUS 2>/dev/null; then
        echo "kubemoor: The previous release rejects $CONFIG too. Correct it NOW, or the next reboot cuts this node off." >&2
      fi
      give_up "The new release does not run with $CONFIG, so the balancer was not restarted."
    fi
    # A balancer that has failed may be what this install is meant to repair. One that was stopped stays so.
    if systemctl --quiet is-active $SERVICE || systemctl --quiet is-failed $SERVICE; then restart_balancer; fi
  fi
  forget_previous_release
}

has_selinux() {
  [ -f /etc/selinux/config ] && command -v semodule >/dev/null
}

install_selinux_module() {
  if has_selinux && ! semodule --install $INSTALLED/kubemoor.cil; then
    echo "kubemoor: SELinux did not take $INSTALLED/kubemoor.cil, so this node cannot hold a virtual address while it enforces." >&2
  fi
}

remove_selinux_module() {
  if has_selinux && semodule --list-modules | grep -qx kubemoor; then semodule --remove kubemoor; fi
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
