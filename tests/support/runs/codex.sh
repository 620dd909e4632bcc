#!/bin/bash
# Stands in for Codex: runs its prompt as a script. tests/agents/real/ has the real one.
commit() { echo "$1" >"$1" && git add "$1" && git commit -qm "Add $1"; }
denied() {
    local entry='{"decision":"deny","uid":%s,"tool":"Bash","tool_use_id":"%s","input":{"command":"%s"},"reason":"no"}\n'
    # shellcheck disable=SC2059
    printf "$entry" "${2:-$UID}" "$RANDOM" "$1" >>"$DEV"/../var/log/agentvm/tools.jsonl
}

echo '{"type":"thread.started","thread_id":"chosen-by-codex"}'
if [[ $PWD != / ]]; then
    mkdir -p "$DEV"/.cache ~/.codex/sessions "$DEV"/../var/log/agentvm
    printf '%s\n' "$@" >"$DEV"/.cache/arguments
    prompt=$(cat)
    echo "$prompt" >>~/.codex/sessions/rollout.jsonl
    eval "$(sed '/^> /d' <<<"$prompt")"
fi
echo '{"type":"item.completed","item":{"id":"item_0","type":"agent_message","text":"finished"}}'
[[ $* == *resume* ]] && tokens=2200 || tokens=1200
echo '{"type":"turn.completed","usage":{"input_tokens":'"$tokens"',"output_tokens":34}}'
