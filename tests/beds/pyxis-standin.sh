#!/usr/bin/env bash
# A stand-in for `srun` with the Pyxis plugin. It checks the container options by the rules of Pyxis 0.24 and Enroot 3.4,
# prints them, and runs the step with the real `srun`. There is no container: the step sees the node's own files.
#
# Every image sets OWNER=image. The registry has every image whose name does not contain `nonesuch`.
set -euo pipefail

# Slurm logs these lines, and exits with 1, when the plugin cannot start the container.
fail_to_start() {
    printf 'slurmstepd: error: %s\n' "${@/#/pyxis: }" "spank: required plugin spank_pyxis.so: task_init() failed with rc=-1" \
        "Failed to invoke spank plugin stack" >&2
    exit 1
}

if [[ $1 == --help ]]; then
    /usr/bin/srun --help
    printf '      --container-%s\n' 'image=[USER@][REGISTRY#]IMAGE[:TAG]|PATH' 'env=NAME[,NAME...]'
    exit
fi

image='' mounts='' workdir=/ overridden='' options=()
while [[ $1 == --* ]]; do
    case $1 in
    --container-image=*) image=${1#*=} ;;
    --container-mounts=*) mounts=${1#*=} ;;
    --container-workdir=*) workdir=${1#*=} ;;
    --container-env=*) overridden=${1#*=} ;;
    --no-container-mount-home) ;;
    *) options+=("$1") ;;
    esac
    shift
done
[[ -n $image ]] || exec /usr/bin/srun "${options[@]}" "$@"

if [[ $image == [./]* ]]; then
    [[ -f $image ]] || fail_to_start "child 7 failed with error code: 1" "failed to create container filesystem for image: $image"
elif [[ $image == *nonesuch* || ! $image =~ ^([^#]+#)?[a-z0-9/._-]+(:[[:alnum:]._:-]+)?$ ]]; then
    fail_to_start "child 7 failed with error code: 1" "failed to import docker image: $image"
fi
[[ ,$overridden, != *,,* ]] || fail_to_start "--container-env: invalid format: $overridden"

echo "image $image"
IFS=, read -ra entries <<<"$mounts"
for entry in "${entries[@]}"; do
    IFS=: read -r source target flags <<<"$entry"
    [[ -e $source && $target == [./]* ]] || fail_to_start "--container-mounts: source path does not exist: $source"
    echo "mount ${target##*/} ${flags:-rw}"
done

[[ ,$overridden, == *,OWNER,* ]] || export OWNER=image
exec /usr/bin/srun "${options[@]}" --chdir="$workdir" "$@"
