// Has the last word on OpenCode's configuration. A managed file is merged with the others, and so could remove nothing.
import { existsSync } from "node:fs"
import { homedir } from "node:os"
import { dirname, join } from "node:path"

const PROBE_AGENT = "agentvm-probe"

export async function configure(config, settings, { directory, worktree, isLocked, run }) {
  const declared = run?.task.withoutServers ? {} : mapValues(settings.servers, withVariables)
  config.mcp = { ...(isLocked ? {} : config.mcp), ...declared }
  config.instructions = [settings.instructions, ...(config.instructions ?? [])]
  if (isLocked) {
    Object.assign(config, { formatter: false, lsp: false, command: {} })
    config.instructions.push(...instructionFiles(directory, worktree))
  }
  if (run) config.snapshot = false // These are compressed copies of the checkout, in which no secret could be masked.
  if (run?.task.isProbe) {
    config.agent[PROBE_AGENT] = { prompt: "Answer with one word.", permission: { "*": "deny" } }
    config.instructions = []
  }
  // This comes last, so that an error above leaves OpenCode with no model.
  await chooseProviders(config, settings, run)
}

async function chooseProviders(config, settings, run) {
  const providers = {}
  for (const [name, { variable, isProjects, direct, relay }] of Object.entries(settings.providers)) {
    // A key that the stack sets for the project must not take OpenCode around the relay and its budget.
    const key = relay && isProjects && !run?.task.passed?.includes(variable) ? undefined : process.env[variable]
    if (key && key !== settings.placeholder) providers[name] = { options: { baseURL: direct, apiKey: key } }
    else if (relay) providers[name] = { options: { baseURL: relay, apiKey: settings.placeholder } }
  }
  const own = run?.task.own ?? settings.own // The rehearsal brings a model of its own.
  if (own) {
    const names = [own.name, ...(run?.task.provider === "own" && run.task.model ? [run.task.model] : [])]
    providers.own = {
      name: "Your own model",
      npm: "@ai-sdk/openai-compatible",
      options: { baseURL: own.url, apiKey: process.env[own.variable] || undefined },
      models: Object.fromEntries(names.map((name) => [name, {}])),
    }
    if (!run?.task.provider || run.task.provider === "own") config.model = config.small_model = `own/${names.at(-1)}`
  }
  if (run) for (const { options } of Object.values(providers)) options.fetch = run.fetch
  config.provider = providers
  config.disabled_providers = []
  // Outside a run, a provider that has no entry here works if the user has signed in to it.
  const usable = [...Object.keys(settings.providers), ...(own ? ["own"] : [])]
  config.enabled_providers = run ? await run.requireProvider(providers) : usable
}

// Return the files that OpenCode would read by itself, if it were allowed the repository's and the user's settings.
function instructionFiles(directory, worktree) {
  const directories = [directory]
  while (![worktree, "/"].includes(directories.at(-1))) directories.push(dirname(directories.at(-1)))
  const named = (name) => directories.map((each) => join(each, name)).filter(existsSync)
  const choices = ["AGENTS.md", "CLAUDE.md"].map(named)
  const users = [".config/opencode/AGENTS.md", ".claude/CLAUDE.md"].map((name) => join(homedir(), name))
  return [...users.filter(existsSync).slice(0, 1), ...(choices.find((found) => found.length) ?? [])]
}

// Replace each ${NAME} or ${NAME:-default} with a variable of the guest.
function withVariables(value) {
  if (Array.isArray(value)) return value.map(withVariables)
  if (typeof value === "object") return mapValues(value, withVariables)
  if (typeof value !== "string") return value
  return value.replace(/\$\{(\w+)(?::-([^}]*))?\}/g, (whole, name, fallback) => process.env[name] ?? fallback ?? whole)
}

function mapValues(object, change) {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value)]))
}
