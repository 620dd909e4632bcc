// agentvm's plugin for OpenCode. The managed opencode.json enables no provider and only this does, so if it is not
// loaded there is no model to call a tool.
//
// Its settings are not in opencode.json, where OpenCode would replace any {env:NAME} or {file:PATH} in a user's text.
import { readFileSync } from "node:fs"
import { configure } from "./config.js"
import { takeEnvironment } from "./environment.js"
import { guardHooks } from "./guard.js"
import { Run } from "./run.js"

let environment

// OpenCode calls this for each directory that it works in.
async function server({ directory, worktree }) {
  const { isLocked, task } = (environment ??= takeEnvironment())
  const settings = JSON.parse(readFileSync(new URL("settings.json", import.meta.url), "utf8"))
  const place = { directory, worktree }
  const run = task && (await Run.start(task, settings, place))
  const guard = guardHooks(settings, place)
  return {
    config: (config) => configure(config, settings, { ...place, isLocked, run }),
    "tool.execute.before": async (call, { args }) => {
      run?.called(call, args)
      await guard.before(call, args)
    },
    "tool.execute.after": guard.after,
    event: ({ event }) => {
      run?.observe(event)
      guard.observe(event)
    },
    "chat.params": (request, parameters) => {
      // OpenCode would ask for 32,000 tokens, which a server with a smaller context refuses.
      if (request.model.providerID === "own") parameters.maxOutputTokens = undefined
      run?.requesting(request)
    },
    "experimental.chat.system.transform": (_, { system }) => {
      if (task?.instructions) system.push(task.instructions)
    },
    dispose: () => run?.end(),
  }
}

// OpenCode has a second loader of plugins, which reads the repository despite OPENCODE_DISABLE_PROJECT_CONFIG. It works
// in the background, sets up one plugin at a time, and begins with those in $XDG_CONFIG_HOME. Without extensions that
// is this one, which never finishes, so the loader never comes to the repository's.
function setup() {
  return new Promise(() => {})
}

export default { id: "agentvm", server, setup }
