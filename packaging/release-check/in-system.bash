# shellcheck shell=bash
# What the scripts that run in the system of clean-debian share.
set -Eeuo pipefail
shopt -s inherit_errexit
if [[ $(</etc/hostname) != csi-shim-check ]]; then
  echo "${0##*/}: this is not the system of clean-debian" >&2
  exit 2
fi
trap 'echo "${0##*/}: line $LINENO failed: $BASH_COMMAND" >&2; journalctl -n 30 --no-pager >&2' ERR
export DEBIAN_FRONTEND=noninteractive
export manual=/usr/share/doc/csi-shim/docs

step() { echo "${0##*/}: $1"; }
apt_get() { apt-get -y -qq --no-install-recommends "$@" >/dev/null; }
daemon_pid() { systemctl show --property MainPID --value csi-shim; }
is() { [[ $(systemctl is-active "$2" || true) == "$1" ]]; }

eventually() {
  local deadline=$((SECONDS + 60))
  until "$@"; do
    ((SECONDS < deadline))
    sleep 0.1
  done
}

# A service that notes the filesystem under its directory as it starts.
write_workload() {
  printf '%s\n' '[Service]' 'PrivateTmp=yes' "WorkingDirectory=/srv/$1" 'ExecStart=sleep infinity' \
    "ExecStartPre=sh -c 'findmnt -no FSTYPE /srv/$1 >>started'" >"/etc/systemd/system/$1.service"
}

# Writes each block of the page that starts with a path in a comment to that path.
follow_page() {
  awk '/^```/ { file = "" }
       /^# \/etc\// { file = $2; system("mkdir -p $(dirname " file ")") }
       file { print >file }' "$1"
}

systemctl is-system-running --wait >/dev/null || systemctl --failed --no-legend
