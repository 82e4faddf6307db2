#!/bin/bash
# Succeeds if a host has enough vCPUs and memory, and says what it has. A cloud's type is checked
# before its launch instead. Usage: size.sh VCPUS GB
vcpus=$(getconf _NPROCESSORS_ONLN)
gb=$(awk '/^MemTotal:/ { printf "%.0f", $2 / 1024 / 1024 }' /proc/meminfo)
echo "found $vcpus vCPUs and $gb GB of memory, where the least is $1 and $2 GB"
# The kernel keeps a few percent of the memory for itself.
((vcpus >= $1 && gb * 100 >= $2 * 92))
