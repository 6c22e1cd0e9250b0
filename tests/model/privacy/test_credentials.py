"""Credentials are replaced on reading, and ordinary parameters are not. Every secret here is made up."""

import pytest

import perfgrove as pg
from perfgrove.utils.credentials import redact_arguments, redact_text, redact_value
from support import CASES, write_cali

# Assembled, so that secret scanners do not flag this file.
GITHUB_TOKEN = "ghp" + "_" + "a1B2" * 9


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("env.CI_JOB_TOKEN", "abc"),
        ("env.AWS_SECRET_ACCESS_KEY", "x"),
        ("env.AWS_ACCESS_KEY_ID", "x"),
        ("env.PGPASSWORD", "123456"),
        ("env.MYSQL_PWD", "hunter"),
        ("env.DB_PASS", "hunter"),
        ("env.GITHUB_PAT", "x"),
        ("env.SLURM_JWT", "x"),
        ("env.SECRET_KEY_BASE", "x"),
        ("env.TOKEN_PROD", "x"),
        ("env.SERVICE_KEY", "9f8a7b6c5d4e3f2a"),
        ("apiKey", "x"),
        ("access_token", "hunter2"),
        ("comment", GITHUB_TOKEN),
    ],
)
def test_credential_values_are_redacted(key, value):
    assert redact_value(key, value) == "REDACTED"


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("num_tokens", "512"),
        ("key_size", "32"),
        ("key_type", "uint64"),
        ("sort_key", "float32_random"),
        ("token", "word"),
        ("tokenizer", "sentencepiece"),
        ("eos_token", "</s>"),
        ("time_per_token", "3 ms"),
        ("secret_sharing", "shamir"),
        ("password_length", "12"),
        ("passes", "3"),
        ("pass", "forward"),
        ("author", "nobody"),
        ("commit", "9f8a7b6c5d4e3f2a9f8a7b6c5d4e3f2a9f8a7b6c"),
        ("env.PWD", "/work/run"),
        ("env.OLDPWD", "/work"),
        ("env.MAX_TOKENS", "1k"),
        ("env.SSH_AUTH_SOCK", "/tmp/agent"),
        ("env.TOKENIZERS_PARALLELISM", "false"),
        ("cmdline", "[app,--tokens,512,--key-size,16,--token,4,--key,name,--no-password,mesh.dat]"),
        ("cmdline", "python -u train.py --max-token 1e3 --token --fast task-scheduler-with-a-long-name"),
        ("remote", "ssh://git@example.org:22/repo https://example.org:8080/a@b?page=2"),
    ],
)
def test_non_credential_values_are_kept(key, value):
    assert redact_value(key, value) == value


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("[app,--token,{},-n,4]", "FAKE123"),
        ("[app,--password,{}]", "two words"),
        ("[app,--api-key={}]", "x"),
        ("app --password '{}' -n 4", "two words"),
        ("[sh,-c,HF_TOKEN={} app -n 4]", "abc"),
        ("['app', '--token', '{}']", "FAKE123"),
        ('{{"client_secret": "{}", "n": 4}}', "a,b"),
        ("app --db postgres://{}@db/runs", "name:p@ss"),
        ("https://{}@example.org/repo", "opaque"),
        ("https://example.org/a?access_token={}&n=4", "FAKE123"),
        ("curl -u {} example.org", "name:pass"),
        ("curl -H 'X-Api-Key: {}'", "x"),
        ("-H Bearer {} -n 4", "abcdef.123"),
        ("app {} 4", GITHUB_TOKEN),
    ],
)
def test_only_the_secret_in_a_text_is_replaced(template, secret):
    assert redact_text(template.format(secret)) == template.format("REDACTED")


def test_split_arguments_may_hold_any_character():
    arguments = ["app", "--password", "a b,c", "--secret=d e", "--tokens", "512"]
    assert redact_arguments(arguments) == [
        "app",
        "--password",
        "REDACTED",
        "--secret=REDACTED",
        "--tokens",
        "512",
    ]


def test_credentials_never_separate_repeats(tmp_path):
    for index, metadata in enumerate([{"env.API_TOKEN": "one"}, {"env.API_TOKEN": "two"}, {}]):
        write_cali(
            tmp_path / f"{index}.cali", [("main", index + 1)], cmdline=f"[a,--token,X{index}]", **metadata
        )
    gf = pg.read(tmp_path)
    assert gf.runs[["env.API_TOKEN", "cmdline"]].drop_duplicates().to_numpy().tolist() == [
        ["REDACTED", "[a,--token,REDACTED]"]
    ]
    assert pg.stats(gf).table["n"].tolist() == [3]


def test_every_entry_point_redacts(tmp_path):
    gf = pg.read(CASES / "campaigns/env-leak/new")
    assert "FAKE" not in gf.runs.to_csv()

    recorder = pg.Recorder(password=1234, num_tokens=512)
    with recorder.region("main"):
        pass
    assert recorder.graphframe().runs.loc[0, ["password", "num_tokens"]].tolist() == ["REDACTED", 512]

    exported = pg.to_hatchet(gf.where(source=gf.runs["source"][0]))
    exported.metadata["secret"] = "FAKE"
    assert pg.from_hatchet(exported).runs["secret"].tolist() == ["REDACTED"]
    assert set(pg.add_metadata(gf, {"secret": "FAKE"}).runs["secret"]) == {"REDACTED"}

    # As in a snapshot from a version that did not redact.
    gf.runs["secret"] = "FAKE"
    pg.write(gf, tmp_path / "old.grove")
    assert set(pg.read(tmp_path / "old.grove").runs["secret"]) == {"REDACTED"}

    (tmp_path / "trace.json").write_text(
        '[{"ph":"M","name":"process_name","pid":0,"args":{"name":"app --token FAKE123"}},'
        '{"ph":"X","name":"main","ts":0,"dur":1,"pid":0}]'
    )
    assert "FAKE" not in str(pg.read_trace(tmp_path / "trace.json").processes)
