"""The `pare` command: hands the process over to the program."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = str(Path(__file__).with_name("bin") / "pare")
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
