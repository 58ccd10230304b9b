# shellcheck shell=sh
# Selects files of the current directory, and lists them or sends them. The text of upload_manifest.sh is put in
# front of this script. Both need only what BusyBox provides.
#
#   select_files MANIFEST MARKER SELECTION REPLY START MAX_BYTES MAX_FILES RECEIVED PATTERN...
#
# SELECTION is `matching`, for the files that the patterns match in the directory START, or `changed`, for the files
# that the job created or changed and that no pattern matches there. `settled` is `matching` while the process
# TOLVO_JOB_PROCESS runs, and gives an error if a file is being written.
# REPLY is `total`, `digest`, `list` or `archive`.
# The reply is the line MARKER, then these lines, then an empty line:
#
#   directory PATH      the current directory
#   none PATTERN        the pattern matches no file
#   error TEXT          a file or directory cannot be read
#   large SIZE PATH     a file that is left out; the smallest files go first, up to MAX_BYTES and MAX_FILES
#   file SIZE PATH      a selected file, if REPLY is `list`
#   digest DIGEST       a digest of the files' contents if REPLY is `digest`, or of their times if they are `settled`
#   resumed FILES       the files are as RECEIVED describes them, so that much of them is not sent
#   total FILES BYTES   the number and size of all selected files
#
# If REPLY is `archive`, tar archives follow. The last holds one file, named MARKER, with the errors that tar printed.
#
# RECEIVED is empty, or `FILES:MIB:DIGEST`. The gateway then has the first FILES of the files over 4096 bytes, and MIB
# mebibytes of the next. If the reply is resumed and MIB is not 0, the rest of that file comes before the archives.

: "${tolvo_newline:?}"
manifest=$1
marker=$2
selection=$3
reply=$4
start=$5
max_bytes=$6
max_files=$7
received=$8
shift 8

# With an empty IFS, an unquoted pattern is expanded as a glob, but never split or evaluated.
IFS=
export LC_ALL=C TAR_OPTIONS=--no-unquote

scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT
trap exit HUP PIPE TERM
: >"$scratch/header"
: >"$scratch/errors"
# Paths that contain a newline do not fit the line format, so they are kept in this file, separated by NUL.
: >"$scratch/with_newlines"

exists() { [ -e "$1" ] || [ -L "$1" ]; }

# find_matches PATTERN ACTION...: runs `find` with ACTION on each file and link that PATTERN matches, or that is in
# a directory that it matches. A shell has no `**/`, so `find` matches the part of the pattern after that.
find_matches() {
    pattern=$1
    shift
    case $pattern in
        *'**/'*)
            top=${pattern%%\*\*/*}
            rest=${pattern#*\*\*/}
            rest=${rest%/}
            ;;
        *)
            top=$pattern
            rest=
            ;;
    esac

    # A name such as `a[1].json` also matches itself literally.
    [ -n "$rest" ] || ! exists "./$top" || find "./$top" \( -type f -o -type l \) "$@"
    for match in ./$top; do
        if ! exists "$match"; then :
        elif [ -n "$rest" ]; then
            find "$match" \( -path "*/$rest" -o -path "*/$rest/*" \) \( -type f -o -type l \) "$@"
        elif [ "$match" != "./$top" ]; then
            find "$match" \( -type f -o -type l \) "$@"
        fi
    done
}

# Removes repeated slashes and `.` components from each line.
normalise_paths() { sed -e 's|//*|/|g' -e ':a' -e 's|/\./|/|' -e 'ta'; }

# select_matching PATTERN...: prints `SIZE PATH` for each file that a pattern matches.
select_matching() {
    for requested; do
        find_matches "$requested" ! -path "*$tolvo_newline*" -exec stat -c '%s %n' {} + >"$scratch/matches"
        find_matches "$requested" -path "*$tolvo_newline*" -print0 >"$scratch/newline_matches" 2>/dev/null
        [ -s "$scratch/matches" ] || [ -s "$scratch/newline_matches" ] || printf 'none %s\n' "$requested" >>"$scratch/header"
        cat "$scratch/newline_matches" >>"$scratch/with_newlines"
        cat "$scratch/matches"
    done | normalise_paths | sort -u
}

# describe_matching PATTERN...: prints the device, inode, size, time and path of each file that a pattern matches.
describe_matching() {
    select_matching "$@" | cut -d ' ' -f 2- | tr '\n' '\0' | xargs -0 -r stat -c '%d:%i %s %y %n'
}

# Succeeds if a process has one of the described files open for writing. A file that is open for appending is a log,
# which may stay open for as long as the job runs.
has_writer() {
    find /proc/[0-9]*/fd -type l -perm -200 -exec stat -L -c '%d:%i %n' {} + | while IFS=' ' read -r file descriptor; do
        grep -q "^$file " "$scratch/described" || continue
        flags=$(sed -n 's/^flags:[^0-7]*//p' "${descriptor%/fd/*}/fdinfo/${descriptor##*/}")
        [ $((${flags:-0} & 02000)) -ne 0 ] || echo "$descriptor"
    done | grep -q .
} 2>/dev/null

# check_settled PATTERN...: prints an error if a file is being written, or has changed since it was described. A command
# that has ended may have been killed while it wrote, so that is an error too.
check_settled() {
    if has_writer || [ "$(describe_matching "$@")" != "$(cat "$scratch/described")" ]; then
        echo "the files are being written"
    elif ! grep -qs . "/proc/$TOLVO_JOB_PROCESS/mountinfo"; then
        echo "the command has ended"
    fi
}

# The pause lets a job go on that has written one file of several.
select_settled() {
    describe_matching "$@" >"$scratch/described"
    printf 'digest %s\n' "$(sha256sum <"$scratch/described" | cut -c 1-64)" >>"$scratch/header"
    select_matching "$@"
    sleep 0.2
    check_settled "$@" >&2
}

# select_changed PATTERN...: prints `SIZE PATH` for each new or changed file that no pattern matches.
select_changed() {
    {
        tolvo_unchanged_files "$manifest"
        (cd "./$start" && for requested; do find_matches "$requested" ! -path "*$tolvo_newline*" -print; done) 2>/dev/null |
            start=$start awk '{ print "./" ENVIRON["start"] "/" $0 }' | normalise_paths
    } >"$scratch/excluded"
    find . \( -type f -o -type l \) -path "*$tolvo_newline*" -print0 >"$scratch/with_newlines" 2>/dev/null
    tolvo_sizes | excluded=$scratch/excluded awk '
        BEGIN { while ((getline path <ENVIRON["excluded"]) > 0) excluded[path] }
        !(substr($0, index($0, " ") + 1) in excluded)'
}

# Filters `SIZE PATH` lines, and reports the unreadable files. They would make tar fail on every retry.
keep_readable() {
    while read -r line; do
        path=${line#* }
        if [ -r "$path" ] || [ -L "$path" ]; then printf '%s\n' "$line"; else printf 'cannot read %s\n' "$path" >&2; fi
    done
}

# Prints the line and the content of each file in `whole`, and the same for as much of `begun` as the gateway has.
print_received() {
    while read -r line; do printf '%s\n' "$line" && cat "${line#* }"; done <"$scratch/whole"
    [ -z "$begun" ] || { printf '%s\n' "$begun" && dd if="${begun#* }" bs=1048576 count="$received_mebibytes"; }
} 2>/dev/null

# Succeeds if the files that the gateway has received are the same here. Reading them can take long, so empty lines keep
# the gateway from timing out.
check_received() {
    received_files=${received%%:*}
    received_mebibytes=${received#*:}
    received_mebibytes=${received_mebibytes%:*}
    awk '$1 > 4096 && $2 ~ /^\./' "$scratch/sorted" >"$scratch/large"
    head -n "$received_files" "$scratch/large" >"$scratch/whole"
    [ "$received_mebibytes" -eq 0 ] || begun=$(sed -n "$((received_files + 1))p" "$scratch/large")

    while sleep 30 >/dev/null 2>&1; do echo; done 2>/dev/null &
    digest=$(print_received | sha256sum | cut -c 1-64)
    kill $! && wait $!
    [ "$digest" = "${received##*:}" ]
} 2>/dev/null

# Sends the rest of `begun`, and takes all received files out of `chosen`.
skip_received() {
    if [ -n "$begun" ]; then
        dd if="${begun#* }" bs=1048576 skip="$received_mebibytes" 2>/dev/null &&
            [ "$(stat -c %s "${begun#* }")" -eq "${begun%% *}" ] || return
        printf '%s\n' "$begun" >>"$scratch/whole"
    fi
    whole=$scratch/whole awk '
        BEGIN { while ((getline line <ENVIRON["whole"]) > 0) received[substr(line, index(line, " ") + 1)] }
        !($0 in received)' "$scratch/chosen" >"$scratch/rest" && mv "$scratch/rest" "$scratch/chosen"
}

# Select the files. If START cannot be entered, an empty directory takes its place, so that nothing matches.
[ "$selection" = changed ] || cd "./$start" 2>/dev/null || { mkdir "$scratch/empty" && cd "$scratch/empty"; } || exit
"select_$selection" "$@" >"$scratch/found" 2>>"$scratch/errors" || exit
if [ "$reply" = archive ]; then
    keep_readable <"$scratch/found" 2>>"$scratch/errors" | sort -n >"$scratch/sorted" || exit
else
    sort -t ' ' -k 2 "$scratch/found" >"$scratch/sorted" || exit
fi
xargs -0 -r stat -c '%s (a file whose name has a newline)' <"$scratch/with_newlines" >>"$scratch/sorted" 2>/dev/null

if [ "$reply" = digest ]; then
    printf 'digest %s\n' "$(tolvo_digests <"$scratch/sorted" | sha256sum | cut -c 1-64)" >>"$scratch/header"
fi

begun=''
if [ -n "$received" ] && check_received; then
    printf 'resumed %s\n' "$received_files" >>"$scratch/header"
else
    received=''
fi

# Print the listing, and write the paths that fit within the limits to the file `chosen`.
printf '\n%s\ndirectory %s\n' "$marker" "$PWD"
cat "$scratch/header"
head -n 100 "$scratch/errors" | sed 's/^/error /'
chosen=$scratch/chosen awk -v reply="$reply" -v max_bytes="$max_bytes" -v max_files="$max_files" '
    BEGIN { printf "" >ENVIRON["chosen"] }
    reply == "archive" && $2 ~ /^\./ && (bytes + $1 > max_bytes + 0 || files >= max_files + 0) {
        if (++left_out <= 100) print "large " $0
        next
    }
    { bytes += $1; files++ }
    reply == "archive" && $2 ~ /^\./ { print substr($0, index($0, " ") + 1) >ENVIRON["chosen"] }
    reply == "list" && files <= max_files + 0 { print "file " $0 }
    END { printf "total %.0f %.0f\n\n", files, bytes }' "$scratch/sorted" || exit
[ "$reply" = archive ] || exit 0

# Send the files, and then the report of tar's errors. Without that report, the gateway knows that the reply is incomplete.
[ -z "$received" ] || skip_received || exit 0
{ tr '\n' '\0' <"$scratch/chosen" && cat "$scratch/with_newlines"; } | xargs -0 -r tar -cf - 2>"$scratch/tar_errors"
case $? in
    0) : ;;
    *) cat "$scratch/tar_errors" && echo "tar did not finish cleanly" ;;
esac >"$scratch/$marker"
[ "$selection" != settled ] || check_settled "$@" >>"$scratch/$marker" 2>&1
tar -cf - -C "$scratch" "$marker"
