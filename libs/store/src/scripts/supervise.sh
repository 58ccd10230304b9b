# shellcheck shell=sh
# Runs a server until its own standard input closes, which happens even when the gateway is killed.
exec 3<&0
"$@" 3<&- &
server=$!
{
    read -r _ <&3
    kill "$server"
} >/dev/null 2>&1 &
watcher=$!
wait "$server"
kill "$watcher" 2>/dev/null
