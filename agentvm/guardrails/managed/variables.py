"""The environment variables that the managed settings fix, because a repository's values would act outside the sandbox.

Claude Code starts programs and makes requests before the first prompt, so no hook could refuse these in time.
"""

_PROVIDERS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD", "GATEWAY")
_GIT_TRACES = "2 2_EVENT 2_PERF _CURL _FSMONITOR _PACKET _PACK_ACCESS _PERFORMANCE _REFS _SETUP _SHALLOW"

# These choose where the API key goes. Each has the value that it gets if the user has not set it.
API_ROUTE = {
    "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
    "NODE_TLS_REJECT_UNAUTHORIZED": "1",
    **{f"CLAUDE_CODE_USE_{provider}": "" for provider in _PROVIDERS},
}
# These choose the code that a program runs, the certificates that it trusts, or a file that it writes.
PROGRAMS = dict.fromkeys(
    [
        *("PATH", "SHELL", "BASH_ENV", "ENV", "NODE_OPTIONS", "BUN_OPTIONS", "NODE_EXTRA_CA_CERTS"),
        *("CLAUDE_CODE_SHELL", "CLAUDE_CODE_SHELL_PREFIX", "GIT_EXEC_PATH", "GCONV_PATH"),
        *("LD_PRELOAD", "LD_AUDIT", "LD_LIBRARY_PATH", "LD_DEBUG", "LD_PROFILE"),
        *("DYLD_INSERT_LIBRARIES", "DYLD_LIBRARY_PATH", "DYLD_FRAMEWORK_PATH"),
        *(f"GIT_TRACE{suffix}" for suffix in ("", *_GIT_TRACES.split())),
    ],
    "",
) | {"PS4": "+ "}
FIXED = API_ROUTE | PROGRAMS
