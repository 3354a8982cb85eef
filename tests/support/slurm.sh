#!/usr/bin/env bash
# A one-node SLURM on loopback, with everything in DIRECTORY: slurm.sh DIRECTORY PORT
# It needs Debian's slurm-wlm and munge, and root. Clients need SLURM_CONF=DIRECTORY/slurm.conf.
set -euo pipefail
directory=$(realpath "$1")
port=$2
mkdir -p "$directory"/{state,spool}
(umask 077 && head -c 128 /dev/urandom >"$directory/munge.key")

cat >"$directory/slurm.conf" <<END
ClusterName=loopback
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$directory/munge.socket,cred_expire=5
StateSaveLocation=$directory/state
SlurmdSpoolDir=$directory/spool
SlurmctldPidFile=$directory/slurmctld.pid
SlurmdPidFile=$directory/slurmd.pid
SlurmctldLogFile=$directory/slurmctld.log
SlurmdLogFile=$directory/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SchedulerParameters=sched_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=normal Nodes=localhost Default=YES PriorityTier=1
PartitionName=urgent Nodes=localhost PriorityTier=2
END

export SLURM_CONF=$directory/slurm.conf
trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT
munged --foreground --force --key-file="$directory/munge.key" --socket="$directory/munge.socket" \
  --pid-file="$directory/munged.pid" --seed-file="$directory/munged.seed" 2>"$directory/munged.log" &
until [ -S "$directory/munge.socket" ]; do sleep 0.1; done
slurmctld -D 2>/dev/null &
slurmd -D -N localhost 2>/dev/null &
wait -n
