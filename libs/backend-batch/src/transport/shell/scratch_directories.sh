# shellcheck shell=bash
# Prints the account's name, and then its directories on the site's work file systems, the most suitable first.

user=$(id -un) || exit
echo "$user"

# Sites name these directories in a variable, or lay them out like the homes.
for directory in "${SCRATCH-}" "${PSCRATCH-}" "${WORK-}" "${WORKDIR-}" \
    "${HOME/#\/home\//\/work\/}" "/scratch/$user" "/work/$user"; do
    case $directory/ in
        "$HOME"/* | *$'\n'*) ;;
        /?*) if [[ -O $directory && -d $directory && -w $directory ]]; then echo "${directory%/}"; fi ;;
    esac
done
