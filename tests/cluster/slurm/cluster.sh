# shellcheck shell=bash disable=SC2154  # tests/cluster/hosts.sh sets $cluster.
# Starts a real Slurm on the hosts h1 and h2 of tests/cluster/hosts.sh, each said to have 16 CPUs and
# 4 GPUs. It has no authentication, and cannot be reached from outside its namespaces.

# wait_until COMMAND...
wait_until() {
  local end=$((SECONDS + 90))
  until "$@"; do
    ((SECONDS < end)) || {
      echo "waited in vain for: $*" >&2
      return 1
    }
    sleep 0.05
  done
}

nodes_are_idle() { [[ $(sinfo --noheader --format=%t%D 2>/dev/null) == idle2 ]]; }

# slurm_up FOLDER
slurm_up() {
  local folder=$1
  mkdir -p "$folder"/{state,spool/h{1,2},tmp/h{1,2}}
  export SLURM_CONF=$folder/slurm.conf
  cat >"$SLURM_CONF" <<CONFIGURATION
ClusterName=test
SlurmctldHost=login(10.77.0.254)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
SchedulerParameters=sched_interval=1,sched_min_interval=0,batch_sched_delay=0
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool/%n
TmpFS=$folder/tmp/%n
SlurmctldPidFile=$folder/controller.pid
SlurmdPidFile=$folder/%n.pid
SlurmctldLogFile=$folder/controller.log
SlurmdLogFile=$folder/%n.log
# No cgroups, which the namespaces would not remove.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
GresTypes=gpu
ReturnToService=2
MailProg=/bin/true
KillWait=60
NodeName=h[1-2] CPUs=16 Gres=gpu:4
PartitionName=all Nodes=ALL Default=YES State=UP
CONFIGURATION
  echo CgroupPlugin=cgroup/v1 >"$folder/cgroup.conf"
  for gpu in "$folder"/gpu{0..3}; do ln -s /dev/null "$gpu"; done
  echo "Name=gpu File=$folder/gpu[0-3]" >"$folder/gres.conf"
  slurmctld -c
  on h1 slurmd
  on h2 slurmd
  wait_until nodes_are_idle
}

# Ends all that runs on the node, forgets what it kept in memory, and starts its daemon again.
reboot_node() {
  processes_on "$1" | xargs kill -KILL
  find "$cluster/shm/$1" "${SLURM_CONF%/*}"/{spool,tmp}/"$1" -mindepth 1 -delete
  restore_link "$1"
  on "$1" slurmd
}
