// Follows one unattended run. It holds the run's limits, and prints the events that OpenCode's own output lacks:
// what subagents do and spend, a call before it has ended, a retry, and the end. agentvm/agents/opencode reads them.
import { Conversation } from "./conversation.js"
import { ask } from "./guard.js"

const PROBE_SECONDS = 180 // A model of the owner's may first have to be loaded.

export class Run {
  turns = 0
  cost = 0
  isPriced = new Map() // By session.
  waiting = new Set() // The sessions whose request has not yet been answered. Another from one of them is a retry.

  static async start(task, settings, { directory }) {
    const run = Object.assign(new Run(), { task, settings })
    try {
      if (task.resumes) run.begin(task.resumes).restore(task.database, directory)
    } catch (error) {
      await abandon("error", failure("UnknownError", `The conversation cannot be resumed: ${error.message}`))
    }
    if (task.isProbe) {
      const harmless = { cwd: directory, tool_name: "Read", tool_input: { file_path: settings.instructions } }
      await ask(settings.guard, harmless)
      print("agentvm_guarded")
      const silence = failure("APIError", `no answer in ${PROBE_SECONDS} seconds`)
      setTimeout(() => abandon("error", silence), PROBE_SECONDS * 1000).unref()
    }
    return run
  }

  begin(session) {
    this.session = session
    print("agentvm_start", { sessionID: session })
    return (this.conversation = this.task.isProbe ? undefined : new Conversation(this.settings, session))
  }

  // OpenCode would only report an unexpected error. A job gets no stored sign-in, so those do not count.
  async requireProvider(providers) {
    const names = Object.keys(providers).filter((name) => name === (this.task.provider ?? name))
    const cause = `There is no API key for ${this.task.provider ?? "any provider"}.`
    if (!names.length) await abandon("error", failure("ProviderAuthError", cause))
    return names
  }

  // The event of a retry has no HTTP status, and a failure to connect may not be called an API error.
  fetch = async (...request) => {
    this.status = undefined
    this.isUnreachable = false
    const response = await fetch(...request).catch((error) => {
      this.isUnreachable = error.name !== "AbortError"
      throw error
    })
    if (!response.ok) this.status = response.status
    return response
  }

  // Throw if this request to the model would exceed a limit. Every agent's next request then ends it in the same way.
  requesting({ sessionID, model }) {
    const { maxTurns, maxCost } = this.task
    this.isPriced.set(sessionID, model.cost?.input > 0 || model.cost?.output > 0)
    if (this.waiting.has(sessionID)) return
    if (maxCost && !this.isPriced.get(sessionID)) {
      throw new Error(`OpenCode knows no price for ${model.id}, so it cannot hold a cost. Pass \`--max-cost none\`.`)
    }
    if (maxTurns && this.turns >= maxTurns) this.stop("turn-limit", `Reached the limit of ${maxTurns} turns`)
    if (maxCost && this.cost >= maxCost) this.stop("cost-limit", `Reached the limit of $${maxCost}`)
    this.waiting.add(sessionID)
    this.turns += 1
  }

  stop(limit, message) {
    print("agentvm_limit", { limit, message })
    throw new Error(message)
  }

  called({ tool, callID }, input) {
    print("agentvm_call", { part: { tool, callID, state: { input } } })
    if (tool === "question") throw new Error("Nobody can answer a question. Decide, and say what you decided.")
  }

  observe(event) {
    const { sessionID, info, part, status, error } = event.properties
    if (event.type === "session.created" && !this.session) this.begin(info.id)
    if (this.session && sessionID === this.session) this.conversation?.keep(event)
    if (event.type === "session.error") this.failed(sessionID, error)
    if (event.type === "session.status" && status.type === "retry") this.retrying(status.message)
    if (event.type !== "message.part.updated") return
    if (part.type === "step-finish") {
      this.waiting.delete(sessionID)
      this.cost += part.cost
      print("agentvm_step", { part: { tokens: part.tokens, cost: this.isPriced.get(sessionID) ? part.cost : null } })
    } else if (sessionID !== this.session && ["completed", "error"].includes(part.state?.status)) {
      print("tool_use", { part })
    }
  }

  // OpenCode may exit before it has printed the error.
  failed(session, error) {
    this.waiting.delete(session)
    if (!session || session !== this.session) return
    print("error", { error: this.isUnreachable ? { ...error, name: "APIError" } : error })
  }

  retrying(message) {
    const failed = failure("APIError", message, this.status)
    if (this.task.isProbe) abandon("error", failed)
    else print("agentvm_retry", failed)
  }

  end() {
    return print("agentvm_end")
  }
}

function failure(name, message, statusCode) {
  return { error: { name, data: { message, statusCode } } }
}

function print(type, fields) {
  return new Promise((done) => process.stdout.write(`${JSON.stringify({ type, ...fields })}\n`, done))
}

async function abandon(type, fields) {
  await print(type, fields)
  process.exit(1)
}
