// Puts each tool call to agentvm's guard in the shape of Claude Code's hooks, and tells it how the call ended.
import { execFile, spawnSync } from "node:child_process"
import { existsSync } from "node:fs"
import { homedir } from "node:os"
import { join, resolve } from "node:path"

// As OpenCode finds the files to attach to a subagent's prompt, which it reads without calling a tool.
const MENTION = /(?<![\w`])@(\.?[^\s`,.]*(?:\.[^\s`,.]+)*)/g
// The guard keeps the contents of files out of the audit log by these names.
const ARGUMENTS = { filePath: "file_path", oldString: "old_string", newString: "new_string", include: "glob" }
const TOOLS = new Map(
  Object.entries({
    bash: "Bash",
    read: "Read",
    write: "Write",
    edit: "Edit",
    multiedit: "MultiEdit",
    grep: "Grep",
    glob: "Glob",
    list: "Glob",
    patch: "apply_patch",
    apply_patch: "apply_patch",
    task: "Task",
    webfetch: "WebFetch",
    todowrite: "TodoWrite",
    skill: "Skill",
    question: "AskUserQuestion",
    invalid: "invalid",
  }),
)

export function guardHooks(settings, { directory, worktree }) {
  const allowed = new Map() // The calls that have yet to end.
  const key = (session, call) => `${session} ${call}`

  function end(id, ending) {
    if (!allowed.has(id)) return
    const { event, began } = allowed.get(id)
    allowed.delete(id)
    const [program, ...options] = settings.guard.ended
    const input = JSON.stringify({ ...event, tool_input: {}, duration_ms: Date.now() - began, ...ending })
    // It is waited for, because OpenCode does not wait for its event hooks when it exits.
    spawnSync(program, options, { input, timeout: settings.guard.seconds * 1000, killSignal: "SIGKILL" })
  }

  return {
    async before({ tool, sessionID, callID }, args) {
      const ids = { session_id: sessionID, tool_use_id: callID }
      for (const file_path of tool === "task" ? mentionedFiles(args.prompt, worktree) : []) {
        await ask(settings.guard, { ...ids, cwd: directory, tool_name: "Read", tool_input: { file_path } })
      }
      const event = { ...ids, ...translate(tool, args, directory, Object.keys(settings.servers)) }
      await ask(settings.guard, event)
      allowed.set(key(sessionID, callID), { event, began: Date.now() })
    },

    after({ tool, sessionID, callID }, result) {
      const exit = tool === "bash" ? result?.metadata?.exit : 0 // It is null if the command was stopped.
      const failure = { hook_event_name: "PostToolUseFailure", error: `Exit code ${exit}`, is_interrupt: exit === null }
      end(key(sessionID, callID), exit || exit === null ? failure : { hook_event_name: "PostToolUse" })
    },

    observe({ type, properties: { part } }) {
      if (type !== "message.part.updated" || part.state?.status !== "error") return
      const is_interrupt = Boolean(part.state.metadata?.interrupted)
      end(key(part.sessionID, part.callID), { hook_event_name: "PostToolUseFailure", is_interrupt })
    },
  }
}

// Resolve if the guard allows the call. Whatever else happens to the guard, the call is denied.
export function ask({ command: [program, ...options], seconds }, event) {
  return new Promise((allow, deny) => {
    const limits = { cwd: "/", timeout: seconds * 1000, killSignal: "SIGKILL" }
    const guard = execFile(program, options, limits, (error, _, reason) => {
      if (!error) return allow()
      const isVerdict = error.code === 2 && reason.startsWith("Denied by")
      const fault = `the guard failed (${error.signal ?? error.code}). Tell the user.`
      deny(new Error(isVerdict ? reason.trim() : `Denied by agentvm guard (unchecked): ${fault}`))
    })
    guard.stdin.on("error", () => {}) // If it has stopped reading, its exit status decides.
    guard.stdin.end(JSON.stringify({ hook_event_name: "PreToolUse", ...event }))
  })
}

function translate(tool, args, directory, servers) {
  if (!TOOLS.has(tool)) return { cwd: directory, tool_name: mcpName(tool, servers), tool_input: args }
  const tool_name = TOOLS.get(tool)
  // OpenCode ignores an argument that it does not know, so one with the guard's name must not displace the real one.
  const input = Object.fromEntries(Object.entries(args).filter(([name]) => !Object.values(ARGUMENTS).includes(name)))
  for (const [theirs, ours] of Object.entries(ARGUMENTS).filter(([theirs]) => theirs in args)) {
    input[ours] = args[theirs]
    delete input[theirs]
  }
  for (const name of ["file_path", "path"].filter((name) => typeof input[name] === "string")) {
    input[name] = resolve(directory, input[name])
  }
  if (tool === "list") input.pattern = "*"
  const cwd = tool === "bash" && args.workdir ? resolve(directory, args.workdir) : directory
  return { cwd, tool_name, tool_input: tool_name === "apply_patch" ? { command: args.patchText } : input }
}

// OpenCode calls an MCP server's tool SERVER_TOOL. Any other tool that is not its own is judged like one.
function mcpName(tool, servers) {
  const server = servers.find((name) => tool.startsWith(`${name}_`))
  return server ? `mcp__${server}__${tool.slice(server.length + 1)}` : `mcp__${tool}`
}

function mentionedFiles(prompt, worktree) {
  const names = Array.from(String(prompt).matchAll(MENTION), (found) => found[1]).filter(Boolean)
  const paths = names.map((name) => (name.startsWith("~/") ? join(homedir(), name.slice(2)) : resolve(worktree, name)))
  return [...new Set(paths)].filter(existsSync)
}
