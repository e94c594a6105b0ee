# shellcheck shell=bash
# Source it after setup.sh.

# Debian starts a package's daemons as it installs them, and again at each boot. The tests start their
# own in namespaces, so this prevents both. A Slurm that is already installed is left as it is.
install_slurm() {
  local policy=/usr/sbin/policy-rc.d service added=()
  for service in munge slurmctld slurmd; do
    [[ -e /etc/init.d/$service ]] || added+=("$service")
  done
  (
    if ((${#added[@]} > 0)) && command -v apt-get >/dev/null && [[ ! -e $policy ]]; then
      trap 'as_root rm -f "$policy"' EXIT
      printf '#!/bin/sh\nexit 101\n' | as_root install /dev/stdin "$policy"
    fi
    install_missing slurmctld slurmd slurm-client libpmi0
  )
  for service in "${added[@]}"; do
    # A policy of the machine's own may have let it start.
    if [[ -e /etc/init.d/$service ]]; then
      as_root invoke-rc.d --quiet "$service" stop || true
      as_root update-rc.d "$service" disable
    fi
  done
}
