#!/usr/bin/env bash
# hosts.sh 2 slurm.sh COMMAND...: runs the command where srun has both hosts, with four CPUs each. Slurm needs root,
# and its daemons end with the hosts.
set -euo pipefail
state=$HOSTS_FOLDER/slurm
mkdir -p "$state"/host{1,2}
# This version looks at no control group unless it is told to use them.
echo CgroupPlugin=cgroup/v1 >"$state/cgroup.conf"
export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=host1
AuthType=auth/none
CredType=cred/none
MpiDefault=pmix
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
StateSaveLocation=$state
SlurmctldPidFile=$state/controller.pid
SlurmdPidFile=$state/%n.pid
SlurmdSpoolDir=$state/%n
TmpFS=$state/%n
NodeName=host[1-2] CPUs=4
PartitionName=all Nodes=ALL Default=YES
END
slurmctld -L "$state/controller.log"
slurmd -L "$state/host1.log"
"$(dirname "$0")/hosts.sh" host2 env SLURM_CONF="$SLURM_CONF" "$(command -v slurmd)" -L "$state/host2.log"
for ((naps = 0; naps < 150; naps++)); do
  [[ $(sinfo --noheader --states=idle --format=%D 2>/dev/null) != 2 ]] || exec "$@"
  sleep 0.2
done
tail "$state"/*.log >&2
exit 1
