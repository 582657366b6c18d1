"""Sends the JSON lines on standard input with fluent-logger.

The argument is a JSON object: `sender` holds FluentSender's options, and `time` the records' time.
"""

import json
import sys

from fluent.sender import FluentSender


def main() -> None:
    options = json.loads(sys.argv[1])
    with FluentSender("python", timeout=60, **options["sender"]) as sender:
        for line in sys.stdin:
            if not sender.emit_with_time("app", options["time"], json.loads(line)):
                sys.exit(f"cannot send: {sender.last_error}")


if __name__ == "__main__":
    main()
