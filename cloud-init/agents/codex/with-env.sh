# shellcheck shell=bash
# Read by agentvm-with-env, which has exported the user's variables, and has their names in `given`.
# shellcheck disable=SC2154

# Codex runs each hook with `bash -c`, which reads dev's ~/.bashrc first if it seems to have been started by sshd.
[[ ${1##*/} != codex ]] || unset SSH_CLIENT

# A key of the user's own goes straight to OpenAI. No variable chooses Codex's provider, so it is given an option.
for name in OPENAI_API_KEY CODEX_API_KEY; do
    [[ $given != *" $name "* ]] || export AGENTVM_CODEX_PROVIDER=agentvm-${name,,}
done
if [[ -n ${AGENTVM_CODEX_PROVIDER-} ]]; then
    # This is for a shell that the command starts.
    # shellcheck disable=SC2317,SC2329
    codex() { command codex --config "model_provider=$AGENTVM_CODEX_PROVIDER" "$@"; }
    export -f codex
    [[ ${1##*/} != codex ]] || set -- "$1" --config "model_provider=$AGENTVM_CODEX_PROVIDER" "${@:2}"
fi
