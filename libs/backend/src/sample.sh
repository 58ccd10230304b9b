# shellcheck shell=sh
# Turns measurements into the lines of a node's file of samples. It needs only a POSIX shell. A line has these words,
# with `-` for what could not be measured, and the last line alone sums up the whole run:
#
#   AGE               the seconds since the job started
#   NODE              the node's name
#   CPU               the CPU time so far, in hundredths of a second
#   MEMORY PEAK       the memory now and at its highest, in KiB
#   CPU_BUSY_AT       the last AGE at which the job used over 3% of a CPU
#   DEVICE_BUSY_AT    the last AGE at which a device was over 3% busy
#   DEVICE_WORK       the sum of each device's percentages, each times the seconds that it stands for
#   DEVICE_TIME       the sum of those seconds
#   DEVICE_PEAK       the most memory that one device has used, in MiB
#   DEVICES           PERCENT:MIB for each device, separated by commas

tolvo_max_samples=720

tolvo_is_number() { case $1 in '' | *[!0-9]*) return 1 ;; esac; }

# tolvo_query_devices KIND COUNT
# Sets `tolvo_devices`. Any other number of devices than the job has would include those of other jobs.
tolvo_query_devices() {
    tolvo_devices=''
    case $1 in
        nvidia) set -- "$2" nvidia-smi --query-gpu=utilization.gpu,memory.used --format=csv,noheader,nounits \
            ${CUDA_VISIBLE_DEVICES:+"--id=$CUDA_VISIBLE_DEVICES"} ;;
        gaudi) set -- "$2" hl-smi --query-aip=utilization.aip,memory.used --format=csv,noheader,nounits ;;
        *) return 0 ;;
    esac
    tolvo_left=$1
    shift
    command -v "$1" >/dev/null || return 0
    ! command -v timeout >/dev/null || set -- timeout -s KILL 5 "$@"
    tolvo_rows=$("$@") || return 0

    while IFS=', ' read -r tolvo_percent tolvo_mib _; do
        tolvo_is_number "$tolvo_percent" || tolvo_percent=-
        tolvo_is_number "$tolvo_mib" || tolvo_mib=-
        tolvo_devices=${tolvo_devices:+$tolvo_devices,}$tolvo_percent:$tolvo_mib
        tolvo_left=$((tolvo_left - 1))
    done <<END
$tolvo_rows
END
    [ "$tolvo_left" -eq 0 ] || tolvo_devices=''
}

# tolvo_add_devices SECONDS AGE: adds `tolvo_devices` to the totals, as standing for that many seconds.
tolvo_add_devices() {
    tolvo_rest=$tolvo_devices,
    while tolvo_pair=${tolvo_rest%%,*} && [ -n "$tolvo_pair" ]; do
        tolvo_rest=${tolvo_rest#*,}
        if tolvo_is_number "${tolvo_pair%:*}"; then
            tolvo_device_work=$((${tolvo_device_work#-} + ${tolvo_pair%:*} * $1))
            tolvo_device_time=$((${tolvo_device_time#-} + $1))
            [ "$tolvo_device_busy_at" != - ] || tolvo_device_busy_at=0
            [ "${tolvo_pair%:*}" -le 3 ] || tolvo_device_busy_at=$2
        fi
        if tolvo_is_number "${tolvo_pair#*:}" && [ "${tolvo_pair#*:}" -ge "0${tolvo_device_peak#-}" ]; then
            tolvo_device_peak=${tolvo_pair#*:}
        fi
    done
}

# tolvo_add_sample FILE AGE NODE CPU MEMORY PEAK
# Appends the line that follows `tolvo_sample`, and sets that variable to it. `tolvo_sample_count` is the file's length.
tolvo_add_sample() {
    read -r tolvo_age _ tolvo_cpu _ tolvo_peak tolvo_cpu_busy_at tolvo_device_busy_at tolvo_device_work tolvo_device_time \
        tolvo_device_peak _ <<END
${tolvo_sample:-0 - 0 - - - - - - - -}
END
    tolvo_elapsed=$(($2 > tolvo_age ? $2 - tolvo_age : 0))
    if tolvo_is_number "$4" && tolvo_is_number "$tolvo_cpu"; then
        [ "$tolvo_cpu_busy_at" != - ] || tolvo_cpu_busy_at=0
        # A clock that ticks a hundred times a second cannot tell small shares of a short time apart.
        [ $(($4 - tolvo_cpu)) -le $((3 * tolvo_elapsed + 3)) ] || tolvo_cpu_busy_at=$2
    fi
    for tolvo_memory in "$5" "$6"; do
        if tolvo_is_number "$tolvo_memory" && [ "$tolvo_memory" -ge "0${tolvo_peak#-}" ]; then tolvo_peak=$tolvo_memory; fi
    done
    tolvo_add_devices "$tolvo_elapsed" "$2"

    tolvo_sample="$2 $3 $4 $5 $tolvo_peak $tolvo_cpu_busy_at $tolvo_device_busy_at $tolvo_device_work $tolvo_device_time"
    tolvo_sample="$tolvo_sample $tolvo_device_peak ${tolvo_devices:--}"
    echo "$tolvo_sample" >>"$1"
    if [ $((tolvo_sample_count += 1)) -ge $tolvo_max_samples ]; then
        tolvo_sample_count=$((tolvo_max_samples / 2))
        tail -n $tolvo_sample_count "$1" >"$1.new" && mv -f "$1.new" "$1"
    fi
}
