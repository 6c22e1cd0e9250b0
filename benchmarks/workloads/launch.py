"""Run Python with the given arguments, and print its wall seconds, CPU seconds and peak megabytes.

A child's peak RSS starts at its parent's RSS, so commands are spawned from this small process.
"""

import os
import sys

from common import run_python

if __name__ == "__main__":
    usage, times = run_python(*sys.argv[1:]), os.times()
    print(usage.seconds, times.children_user + times.children_system, usage.megabytes)
