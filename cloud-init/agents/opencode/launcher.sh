#!/bin/sh
# Starts OpenCode with the guest's settings. Some of these variables would disturb other programs, so no login has them.
managed=/etc/opencode

# The plugin enables no model without the first of these, and restores the others for the agent's commands.
export AGENTVM_OPENCODE_LAUNCHED=yes
export AGENTVM_SAVED_XDG_CONFIG_HOME="${XDG_CONFIG_HOME-}" AGENTVM_SAVED_XDG_CACHE_HOME="${XDG_CACHE_HOME-}"
export AGENTVM_SAVED_npm_config_fetch_retries="${npm_config_fetch_retries-}"
export AGENTVM_SAVED_BUN_RUNTIME_TRANSPILER_CACHE_PATH="${BUN_RUNTIME_TRANSPILER_CACHE_PATH-}"

export OPENCODE_DISABLE_AUTOUPDATE=1 OPENCODE_DISABLE_MODELS_FETCH=1
export OPENCODE_MODELS_PATH=/dev/null # It then takes models and prices from its built-in list, and from no cache.
export npm_config_fetch_retries=0     # It waits for npm before it loads a plugin, even if the registry is refused.
# It would otherwise keep a copy of the plugin's code in the home, where the agent could change it.
export BUN_RUNTIME_TRANSPILER_CACHE_PATH=0
unset OPENCODE_TEST_MANAGED_CONFIG_DIR OPENCODE_PURE

if [ -n "${AGENTVM_OPENCODE_LOCKED-}" ] || [ ! -e $managed/agentvm/extensions ]; then
    export AGENTVM_OPENCODE_LOCKED=yes OPENCODE_DISABLE_PROJECT_CONFIG=1 OPENCODE_DISABLE_LSP_DOWNLOAD=1
    unset OPENCODE_CONFIG OPENCODE_CONFIG_CONTENT OPENCODE_CONFIG_DIR OPENCODE_TUI_CONFIG
    # It loads code from ~/.config/opencode and ~/.opencode, and installs code in its cache. These three are root's.
    export XDG_CONFIG_HOME=/etc OPENCODE_TEST_HOME=$managed XDG_CACHE_HOME=$managed/agentvm/cache
    # A skill is also a slash command, which runs any !`command` in it unguarded. A run has no slash commands.
    [ -n "${AGENTVM_OPENCODE_RUN-}" ] || export OPENCODE_DISABLE_EXTERNAL_SKILLS=1
else
    # With this, it makes no settings file in the home, which would look like the user's work.
    export OPENCODE_CONFIG_CONTENT="${OPENCODE_CONFIG_CONTENT:-{\}}"
fi

program=/usr/local/lib/agentvm-agents/opencode/bin/opencode
if [ ! -x $program ]; then
    echo "This guest's image has no OpenCode. Run \`agentvm rebuild\` for it." >&2
    exit 127
fi
exec $program "$@"
