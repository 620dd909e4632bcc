#!/bin/bash
# Stands in for Claude Code: runs its prompt as a script, or dev's ~/.cache/instead. tests/claude/ has the real one.
result() { echo "{\"type\":\"result\",\"total_cost_usd\":${cost:-0.25},\"num_turns\":2,$1}"; }
wait_for_go() { until [[ -e $DEV/go ]]; do sleep 0.02; done; }
commit() { echo "$1" >"$1" && git add "$1" && git commit -qm "Add $1"; }

if [[ $* == *--tools=* ]]; then
    guard='{"matcher":"*","hooks":[{"command":"/usr/bin/python3 -IS /usr/local/lib/agentvm-guard || exit 2"}]}'
    policy="{\"source\":\"policySettings\",\"settings\":{\"hooks\":{\"PreToolUse\":[$guard]}}}"
    [[ -e "$DEV"/.cache/no-policy ]] || echo "{\"type\":\"control_response\",\"response\":{\"response\":{\"sources\":[$policy]}}}"
    if [[ -e ~/signed-out && ! $CLAUDE_CODE_OAUTH_TOKEN ]]; then
        result '"is_error":true,"terminal_reason":"api_error","api_error_status":401,"result":"expired"'
    else
        result '"is_error":false'
    fi
    exit
fi
mkdir -p "$DEV"/.cache && printf '%s\n' "$@" >"$DEV"/.cache/arguments
for word; do
    session=~/.claude/projects/app/${word#*=}.jsonl
    [[ $word != --resume=* || $(find ~/.claude/projects -name "${session##*/}") ]] || { echo "No conversation found" >&2 && exit 1; }
    [[ $word != --resume=* && $word != --session-id=* ]] || { mkdir -p "${session%/*}" && echo "{}" >>"$session"; }
done
trap 'result "\"is_error\":true"; exit 0' INT
echo '{"type":"system","subtype":"init","permissionMode":"bypassPermissions"}'
echo '{"type":"assistant","message":{"content":[{"type":"tool_use","id":"1","name":"Bash","input":{"command":"work"}}]}}'
if [[ -e "$DEV"/.cache/instead ]]; then eval "$(<"$DEV"/.cache/instead)"; else eval "$(tee "$DEV"/.cache/prompt | sed '/^> /d')"; fi
echo '{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"1"}]}}'
result '"is_error":false,"result":"finished"'
