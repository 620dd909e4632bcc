// Keeps a run's conversation as lines of JSON, and gives it back to OpenCode when the run is resumed.
//
// OpenCode's own database would not do. It ties a session to the directory in which it began, and it can hold sign-ins.
// Masking would miss a secret that spans two of its pages, and would break the checksums of its write-ahead log.
import { spawnSync } from "node:child_process"
import { appendFileSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { homedir } from "node:os"
import { join } from "node:path"

export class Conversation {
  constructor(settings, session) {
    this.directory = join(homedir(), settings.conversations)
    this.file = join(this.directory, `${session}.jsonl`)
    this.running = new Set()
  }

  // Append the new state of the session, a message or a part, if that is what the event holds.
  keep({ type, properties: { info, part } }) {
    if (type === "session.created" || type === "session.updated") this.append({ session: info })
    else if (type === "message.updated") this.append({ message: info })
    else if (type === "message.part.updated" && !this.isProgress(part)) this.append({ part })
  }

  isProgress(part) {
    if (part.state?.status !== "running") return false
    return this.running.has(part.id) || !this.running.add(part.id)
  }

  append(entry) {
    mkdirSync(this.directory, { recursive: true })
    // The line begins with its newline, so that one which a kill cut short does not spoil the next.
    appendFileSync(this.file, `\n${JSON.stringify(entry)}`, { mode: 0o600 })
  }

  // Import the conversation into the database, which is in memory, and leave nothing of that once OpenCode has ended.
  restore(database, directory) {
    const scratch = `${database}.json`
    try {
      writeFileSync(scratch, JSON.stringify(this.read()), { mode: 0o600, flag: "wx" })
      const env = { ...process.env, OPENCODE_DB: database, AGENTVM_OPENCODE_LOCKED: "yes" }
      const ended = spawnSync("/usr/local/bin/opencode", ["import", scratch], { cwd: directory, env, encoding: "utf8" })
      if (ended.status !== 0) throw new Error(ended.stderr)
    } finally {
      for (const suffix of [".json", "", "-wal", "-shm"]) rmSync(database + suffix, { force: true })
    }
  }

  read() {
    const [messages, parts] = [new Map(), new Map()]
    let info
    for (const { session, message, part } of readFileSync(this.file, "utf8").split("\n").map(parseLine)) {
      if (session) info = session
      if (message) messages.set(message.id, { info: message, parts: [] })
      if (part) parts.set(part.id, part)
    }
    for (const part of parts.values()) messages.get(part.messageID)?.parts.push(part)
    return { info, messages: [...messages.values()] }
  }
}

function parseLine(line) {
  try {
    return JSON.parse(line)
  } catch {
    return {}
  }
}
