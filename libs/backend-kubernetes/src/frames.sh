# shellcheck shell=sh
# Before Kubernetes 1.30, closing the standard input of a command ends its whole session. The gateway therefore sends
# data in frames: a line with a size, and then that many bytes. The size 0 ends the data.

# Copies the data of the frames on standard input to standard output.
read_frames() {
    while read -r frame_size && [ "$frame_size" -gt 0 ]; do
        dd bs="$frame_size" count=1 iflag=fullblock 2>/dev/null || return
    done
}
