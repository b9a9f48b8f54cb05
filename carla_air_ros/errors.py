"""The failures that a user can act on. A node raises them; only a `main` turns them into exit codes."""

INTERRUPTED = 130  # the exit code after Ctrl+C


class BridgeError(Exception):
    """A failure that a restart may cure, such as a simulator that went away."""

    exit_code = 1


class ConfigError(BridgeError):
    """A bad file or parameter. Starting again will not help."""

    exit_code = 2
