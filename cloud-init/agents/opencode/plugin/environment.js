// The plugin's half of what the launcher, /usr/local/bin/opencode, begins.
const SAVED = "AGENTVM_SAVED_"

// Return what the launcher and the run left in the environment, and put it back as it was for the agent's commands.
export function takeEnvironment() {
  const { env } = process
  if (!env.AGENTVM_OPENCODE_LAUNCHED) throw new Error("OpenCode has to be started as /usr/local/bin/opencode")
  for (const [name, value] of Object.entries(env).filter(([name]) => name.startsWith(SAVED))) {
    if (value) env[name.slice(SAVED.length)] = value
    else delete env[name.slice(SAVED.length)]
    delete env[name]
  }
  const task = env.AGENTVM_OPENCODE_RUN && { ...JSON.parse(env.AGENTVM_OPENCODE_RUN), database: env.OPENCODE_DB }
  if (task) delete env.OPENCODE_DB
  delete env.AGENTVM_OPENCODE_RUN
  delete env.AGENTVM_OPENCODE_LAUNCHED
  return { isLocked: Boolean(env.AGENTVM_OPENCODE_LOCKED), task: task || undefined }
}
