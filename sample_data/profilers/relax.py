"""The workload of the py-spy and pyinstrument samples."""

import threading


def smooth(values: list[float], sweep_count: int) -> None:
    for _ in range(sweep_count):
        for index in range(1, len(values) - 1):
            values[index] = 0.5 * (values[index - 1] + values[index + 1])


def run_worker() -> None:
    smooth([1.0] * 100_000, 15)


thread = threading.Thread(target=run_worker, name="worker")
thread.start()
smooth(sorted(map(float, range(100_000)), key=str), 30)
thread.join()
