# shellcheck shell=sh
# Takes one sample inside a job's container, from the counters of its cgroup, and prints all the samples so far.
# sample.sh comes first. The arguments are AGE NODE, and then those of tolvo_query_devices.

file=/dev/shm/.tolvo-samples
cgroup=/sys/fs/cgroup

# value_of FILE [KEY]: sets `value` to the file's first word, or to the number after KEY, or to nothing.
value_of() {
    value=''
    [ -r "$1" ] || return
    while read -r key number; do
        if [ -z "$2" ]; then value=$key; elif [ "$key" = "$2" ]; then value=$number; fi
    done <"$1"
    tolvo_is_number "$value"
}

cpu=- memory=-
# A privileged container sees the cgroups of its whole node. Their top has no limit on memory, and in version 1 it has
# a release agent.
if [ -e $cgroup/memory.max ]; then
    value_of $cgroup/cpu.stat usage_usec && cpu=$((value / 10000))
    value_of $cgroup/memory.stat anon && memory=$value && value_of $cgroup/memory.stat file_mapped && memory=$(((memory + value) / 1024))
elif [ ! -e $cgroup/memory/release_agent ]; then
    value_of $cgroup/cpuacct/cpuacct.usage && cpu=$((value / 10000000))
    value_of $cgroup/memory/memory.stat total_rss && memory=$value &&
        value_of $cgroup/memory/memory.stat total_mapped_file && memory=$(((memory + value) / 1024))
fi

tolvo_sample_count=0
# shellcheck disable=SC2034 # sample.sh reads this variable.
[ ! -f $file ] || while read -r line; do tolvo_sample=$line tolvo_sample_count=$((tolvo_sample_count + 1)); done <$file
tolvo_query_devices "$3" "$4"
tolvo_add_sample $file "$1" "$2" "$cpu" "$memory" -
while read -r line; do echo "$line"; done <$file
