# shellcheck shell=bash
# Prints the caller's name, and then a line `USER:GROUP,GROUP,` for each argument. A group's name may contain spaces.

id -un
for user; do
    printf '%s:%s\n' "$user" "$(id -Gnz -- "$user" | tr '\0' ,)"
done
