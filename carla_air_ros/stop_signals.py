"""The signals that ask a program to clean up and end: Ctrl+C, `kill`, and a closed terminal."""

import signal

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
