import sys
import threading
import warnings

from perfgrove.utils.third_party import suppress_output


def test_overlapping_threads_restore_the_streams_and_silence_only_themselves(capsys):
    state_before = sys.stdout, sys.stderr, list(warnings.filters)
    entered, released = ([threading.Event() for _ in range(2)] for _ in range(2))

    def print_with_output_suppressed(index):
        with suppress_output():
            entered[index].set()
            released[index].wait(30)
            print("from a library")

    threads = [threading.Thread(target=print_with_output_suppressed, args=(index,)) for index in range(2)]
    for thread, event in zip(threads, entered, strict=True):
        thread.start()
        assert event.wait(30)
    print("during")
    # The first to enter leaves first, which is the order that breaks nested redirections.
    for thread, event in zip(threads, released, strict=True):
        event.set()
        thread.join()
    print("after")
    assert (sys.stdout, sys.stderr, warnings.filters) == state_before
    assert capsys.readouterr().out == "during\nafter\n"
