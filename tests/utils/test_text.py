from perfgrove.utils.text import shorten_paths

KERNEL = "launch/a_kernel_with_a_long_name"


def test_shortened_paths_keep_the_ancestor_that_distinguishes_them():
    paths = [f"main/{phase}/a_long_intermediate_name/{KERNEL}" for phase in ("forward", "backward")]
    assert shorten_paths([*paths, paths[0], "main/io"], 50) == [
        f"…/forward/…/{KERNEL}",
        f"…/backward/…/{KERNEL}",
        f"…/forward/…/{KERNEL}",
        "main/io",
    ]


def test_shortened_paths_that_branch_twice_stay_distinct():
    paths = [f"{step}/{phase}/{'x' * 60}/{KERNEL}" for step in "ab" for phase in "cd"]
    assert shorten_paths(paths, 40) == [f"{step}/{phase}/…/{KERNEL}" for step in "ab" for phase in "cd"]
