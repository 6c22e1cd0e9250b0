"""The lines that `perf script` prints. Each pattern is valid for both `re` and Arrow's RE2."""

SAMPLE_PATTERN = (
    r"^ *(?P<command>[^\s#].{0,63}?) +(?:(?P<process>-?\d{1,10})/)?(?P<thread>-?\d{1,10}) +(?:\[-?\d+\] +)?"
    r"(?:(?P<time>\d+\.\d+): +)?(?:(?P<period>\d{1,20}) +)?(?P<event>[A-Za-z_]\S*):(?: +(?P<details>.*))?$"
)
"""The first line of a sample. Without a call stack, `details` is its only frame."""

FRAME_PATTERN = (
    r"^\s*(?:[0-9a-f]+ {2,})?(?P<address>[0-9a-f]+)(?: (?P<symbol>.*?)(?:\+0x[0-9a-f]+)?)??"
    r"(?: \((?P<binary>[/\[].*|[\w.+-]+)\))?$"
)
"""A stack frame. A data address (`perf record -d`) may precede the instruction's address."""
