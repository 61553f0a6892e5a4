#!/usr/bin/env bash
# Runs a command beside a one-node Slurm that listens on loopback only:  tools/with-slurm.sh COMMAND...
# Needs Debian's slurm-wlm and munge. Exits with 77, and the reason, if Slurm cannot start here.
set -euo pipefail
PATH=$PATH:/usr/sbin
unavailable() { echo "Slurm cannot start: $*" >&2; exit 77; }

for program in munged mungekey slurmctld slurmd sbatch; do
    command -v $program > /dev/null || unavailable "$program is not installed"
done
# Told not to listen everywhere, the daemons take the address of the host's name.
host=$(hostname -s)
address=$(getent ahostsv4 "$(hostname)" | awk 'NR == 1 { print $1 }') || true
[[ $address == 127.* ]] || unavailable "the host's name does not resolve to loopback"

work=$(mktemp -d)
chmod 755 "$work"
stop() {
    timeout 10 scancel --user "$(id -un)" 2> /dev/null || true
    for _ in {1..20}; do [[ -n $(timeout 5 squeue --noheader 2> /dev/null) ]] && sleep 0.5 || break; done
    kill $(jobs -p) 2> /dev/null || true
    wait
    rm -rf "$work"
}
export SLURM_CONF=$work/slurm.conf
trap stop EXIT
read -r controller node < <(python3 -c "
import socket
print(*(each.getsockname()[1] for each in [socket.create_server(('$address', 0)) for _ in 'ab']))")
cat > "$SLURM_CONF" <<END
ClusterName=mva
SlurmctldHost=$host($address)
SlurmctldPort=$controller
SlurmdPort=$node
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
KillWait=3
NodeName=$host NodeAddr=$address CPUs=2 RealMemory=16000
PartitionName=main Nodes=ALL Default=YES
END
mkdir "$work/state" "$work/spool"
mungekey --create --keyfile "$work/munge.key"
munged --foreground --force --socket "$work/munge.socket" --key-file "$work/munge.key" \
    --pid-file "$work/munge.pid" --seed-file "$work/munge.seed" &> "$work/munged.log" &
for _ in {1..50}; do [[ -S $work/munge.socket ]] && break || sleep 0.1; done
slurmctld -D &> "$work/slurmctld.log" &
slurmd -D &> "$work/slurmd.log" &
until [[ $(timeout 5 sinfo --noheader --format %t 2> /dev/null) == idle ]]; do
    ((SECONDS < 30)) || unavailable "$(tail -qn 2 "$work"/*.log)"
    sleep 0.3
done
"$@"
