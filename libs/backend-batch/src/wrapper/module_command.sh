# shellcheck shell=bash
# Defines `module` if a module system is set up. Only a bash login passes that function on, but Lmod and Environment
# Modules set MODULESHOME in every shell.
tolvo_define_module_command() {
    if ! declare -F module >/dev/null && [[ -r $MODULESHOME/init/bash ]]; then
        # shellcheck source=/dev/null
        source "$MODULESHOME/init/bash" >/dev/null 2>&1
    fi
}
