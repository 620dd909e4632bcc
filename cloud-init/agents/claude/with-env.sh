# shellcheck shell=bash
# Read by agentvm-with-env, which has exported the user's variables, and has their names in `given`.
# shellcheck disable=SC2154

# A credential of the user's own goes straight to Anthropic, and never to the gateway's relay.
if [[ $given == *' '@(CLAUDE_CODE_OAUTH_TOKEN|ANTHROPIC_API_KEY)' '* ]]; then
    [[ $given == *' ANTHROPIC_BASE_URL '* ]] || unset ANTHROPIC_BASE_URL
    [[ $given == *' ANTHROPIC_AUTH_TOKEN '* ]] || unset ANTHROPIC_AUTH_TOKEN
fi
# With this, Claude Code takes its API and credential from the environment and from no settings file. It would also
# ignore a stored sign-in, so without any of these it is the managed settings that hold it to Anthropic's API.
if [[ $ANTHROPIC_BASE_URL$ANTHROPIC_AUTH_TOKEN$ANTHROPIC_API_KEY$CLAUDE_CODE_OAUTH_TOKEN ||
    ${!CLAUDE_CODE_USE_*} =~ BEDROCK|VERTEX|FOUNDRY ]]; then
    export CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST=1
fi
