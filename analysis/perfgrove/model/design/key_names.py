"""What the name of a metadata key says about its role.

The keys of producers are from the sources of Adiak, Caliper, the RAJA Performance Suite and Benchpark.
"""

from __future__ import annotations

import re
from functools import lru_cache

from perfgrove.model.design.roles import Role, RoleAssignment
from perfgrove.model.metadata import COPIES, COPY_SOURCES, RANKS_RECORDED, STANDARD_KEYS
from perfgrove.model.metrics import TIME_OUTSIDE_REGIONS

ARGUMENT_PREFIX = "cmdline "
INSTRUMENTATION = "instrumentation"
DIRECTORY = "directory"
HOST_GROUP = "host group"
_IMPLIED_KEYS = (INSTRUMENTATION, DIRECTORY, HOST_GROUP, COPIES, COPY_SOURCES, "rep_scale")

COMMAND_KEYS = ("cmdline", "env.cmdline", "command_line", "commandline", "command", "argv")
HOST_KEYS = ("hostname", "host.name", "env.hostname", "host_name", "host", "hostlist", "nodelist")

RESTATED_KEYS = {
    RANKS_RECORDED: "ranks",
    "mpi.world.size": "ranks",
    "jobsize": "ranks",
    "omp_max_threads": "threads",
    "ProblemSizeRunParam": "problem_size",
    "ProblemSizeFactorRunParam": "sizefact",
}
"""Producers' keys that a reader copies into a standard key."""

_PRODUCER_KEYS: list[tuple[Role, str, str]] = [
    (
        "provenance",
        "names the profile's file",
        r"source|copies|copy sources|roofs|(spot|opts):(output.*|outdir)",
    ),
    (
        "provenance",
        f"a profiler setting; those that affect timing make the key {INSTRUMENTATION}",
        r"(spot|opts):.*|spot\..*|cali\..*|adiakversion",
    ),
    (
        "provenance",
        "a date or time",
        r"(env\.)?(launch|run|build|start|end)?_?(date|day|datetime|timestamp)|"
        r"(env\.)?(launch|start)_?time([._]?n?sec)?|cupti\.starttime",
    ),
    ("provenance", "names the user", r"(env\.)?(user_?(name|id)?|uid|logname|built.?by)"),
    ("provenance", "names a host", r"(env\.)?(host|node)[._]?(name|list)s?|machine_build"),
    (
        "provenance",
        "names the job",
        r"(slurm|pbs|lsb|flux)?_?job_?(id|name)|run_?id|pid|mpi[._]?rank|trial|repeat|repetition|"
        r"repeat \(file\)|experiment_name",
    ),
    (
        "provenance",
        "a path on the machine that ran it",
        r"executable_?path|working_?directory|(work|out|output)_?dir|cwd|libraries|"
        r"env\.(home|(old)?pwd|(ld_library_|man|python)?path|tmpdir)",
    ),
    (
        "provenance",
        "set by the shell, the scheduler or the CI service",
        r"env\.(?!.*(commit_sha|github_sha|ntasks|nnodes|num_nodes|cpus_per|partition))"
        r"(_|shlvl|shell|term|display|mail|(slurmd?|srun|pbs|lsb|lsf|flux|pmix?|ompi_comm|ci|github|gitlab|"
        r"runner|jenkins|ssh|xdg|cali)_.*)",
    ),
    (
        "result",
        "an outcome of the run",
        rf"elapsed_?(time)?|(wall|cpu|sys|total)_?time|figure_?of_?merit|fom|{TIME_OUTSIDE_REGIONS}",
    ),
]
_PRODUCER_PATTERNS = [
    (re.compile(pattern, re.IGNORECASE), RoleAssignment(role, reason))
    for role, reason, pattern in _PRODUCER_KEYS
]

_TOKEN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")


def is_implied_key(key: str) -> bool:
    """Return whether reading adds `key` only after it has compared the runs of all files."""
    return key.startswith(ARGUMENT_PREFIX) or key in _IMPLIED_KEYS


def _parse_words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Each set holds tokens of a name, as `get_tokens` splits it.
INPUT_TOKENS = _parse_words(
    "mesh input inputs deck config matrix dataset graph problem case model grid compiler flags "
    "commit sha revision rev git githash branch version build spec image executable program"
)
OUTPUT_TOKENS = _parse_words(
    "output out outdir outfile outpath log logfile logdir checkpoint scratch tmp rundir"
)
EXECUTION_TOKENS = _parse_words(
    "seed seeds uuid guid pid trial replica replicate attempt date timestamp hostname hostnames "
    "hostlist nodelist username"
)
ID_TOKENS = _parse_words("id ids number no index idx name")
EXECUTION_OWNER_TOKENS = _parse_words("run job process session pipeline execution repeat repetition rep")
HOST_TOKENS = _parse_words("host hosts gpus cores")
RESULT_TOKENS = _parse_words(
    "fom merit elapsed walltime runtime residual throughput speedup checksum gflops tflops mflops "
    "correct correctness verified converged exit"
)
MEASUREMENT_TOKENS = _parse_words(
    "time seconds duration bandwidth rate error norm energy flops latency efficiency loss accuracy score"
)
LIMIT_TOKENS = _parse_words("limit tol tolerance target threshold budget requested check enable num")

_SIZE_TOKENS = _parse_words("size cells elements particles atoms zones dofs unknowns vals")
_TOTAL_TOKENS = _parse_words("total global input array")
_PER_RANK_TOKENS = _parse_words("per local process")
_OTHER_SIZE_TOKENS = _parse_words(
    "block tile chunk batch type datatype message buffer world job cache page step window team group "
    "min vector warp"
)


@lru_cache(maxsize=4096)
def get_tokens(key: str) -> frozenset[str]:
    """Return the lower-case words of a name: `InputSize` and `input_size` give the same two."""
    return frozenset(token.lower() for token in _TOKEN.findall(key))


@lru_cache(maxsize=4096)
def get_producer_role(key: str) -> RoleAssignment | None:
    """Return the role of a key whose meaning its producer defines, whatever its values."""
    if key in STANDARD_KEYS or key == "sizefact":
        return RoleAssignment("parameter", "a standard key")
    if key in RESTATED_KEYS:
        return RoleAssignment("derived", f"restates {RESTATED_KEYS[key]}")
    if key == INSTRUMENTATION:
        return RoleAssignment("parameter", "profiler options that affect timing")
    if key.lower() in COMMAND_KEYS:
        return RoleAssignment("provenance", "its varying arguments are keys of their own")
    return next((role for pattern, role in _PRODUCER_PATTERNS if pattern.fullmatch(key)), None)


def is_size_key(key: str) -> bool:
    """Return whether the name suggests the amount of work, such as `InputSize` or `cells`."""
    tokens = get_tokens(key)
    return key == "sizefact" or (bool(tokens & _SIZE_TOKENS) and not tokens & _OTHER_SIZE_TOKENS)


def is_per_rank_size_key(key: str) -> bool:
    """Return whether the name says that it is the work of one rank, such as `size_per_rank`."""
    return is_size_key(key) and bool(get_tokens(key) & _PER_RANK_TOKENS)


def is_total_size_key(key: str) -> bool:
    """Return whether the name says that it is the work of the whole job, such as `InputSize`."""
    return is_size_key(key) and bool(get_tokens(key) & _TOTAL_TOKENS) and not is_per_rank_size_key(key)
