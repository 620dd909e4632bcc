# shellcheck shell=sh
# For a login shell that sshd did not start, such as a new window of an old tmux. with-env.sh says why.
[ -z "${ANTHROPIC_BASE_URL-}" ] || export CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST=1
