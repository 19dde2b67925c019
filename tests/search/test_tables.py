import csv
import gzip
import json

import jsonschema
import pytest

from search_spaces.recorded import reader
from search_spaces.recorded.reader import read_recording
from search_spaces.recorded.recording import Verdict
from sketches.errors import InputError
from tests.shared import shared_path
from tuner.interchange import write_results
from tuner.outcome import Outcome, Status, Timing

CLEAN = (
    "tile,order,fuse,time_ms,status\n32,mn,true,1.5,ok\n1024,nm,false,1234.25,ok\n64,mn,true,,compile_error\n"
)
EXPECTED = {
    (32, "mn", True): (Verdict.CORRECT, 1500),
    (1024, "nm", False): (Verdict.CORRECT, 1234250),
    (64, "mn", True): (Verdict.COMPILE, None),
}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(tmp_path, content):
    path = tmp_path / "table"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_recording(path)


def contents(recording):
    return {values: (entry.verdict, entry.time_us) for values, entry in recording.entries.items()}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        gzip.compress(CLEAN.encode()),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        f"矩阵乘法的结果\n\n{CLEAN}".encode("gbk"),
        GERMAN,
        "sep=;\n" + GERMAN.replace("1234,25", "1.234,25").replace("1024", "1.024"),
        CLEAN.replace("1234.25", '"1,234.25"').replace("1024", '"1,024"'),
        "Results of Monday,,,,\n,,,,\n" + CLEAN + ",,,,\n\n",
        CLEAN.replace(",", " , ").replace("true", "TRUE").replace("32", "32.0"),
        CLEAN.replace("time_ms,status", "Time (ms),Status").replace("compile_error", "Compile error"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("status", "status,to do").replace("1.5,ok", "1.5,ok,ask again"),
        f"```csv\n{CLEAN}```\n",
        "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    ],
    ids=range(15),
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    recording = read(tmp_path, content)
    assert recording.names == ("tile", "order", "fuse")
    assert contents(recording) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("tile,time\n1,2\n", "time_ms, time_us"),
        ("tile,time_ms\n", "no rows"),
        ("time_ms,status\n1,ok\n", "no knobs"),
        ("a,a,time_ms\n1,2,3\n", "two columns are called 'a'"),
        ("a,time_ms,time_us\n1,2,3\n", "both times"),
        ("a,time_ms\n1,2\n2,3,5\n", "table:3: 3 cells"),
        ("a,time_ms\n1,fast\n", "table:2: 'fast' is not a time"),
        ("a,time_ms\n1,-2\n", "table:2: .* must be positive"),
        ("a,b,time_ms\n1,2,3\n,2,3\n", "table:3: no value for 'a'"),
        ("a,time_ms,status\n1,,ok\n", "table:2: .* no time"),
        ("a,time_ms,status\n1,2,odd\n", "table:2: .* 'odd'"),
        ("a;time_ms\n1;1,234\n", "table:2: 1,234 may have a decimal mark"),
        ("a;time_ms\n1;1,5\n2;2.5\n", "decimal point and 1,5 a comma"),
        (gzip.compress(CLEAN.encode())[:-12], "cut short"),
        (b"PK\x03\x04...", "save the table as CSV"),
        ('{"results": [{"configuration": {"a": 1}, "invalidity": "correct"}]}', "result 1 .* no measurement"),
        ('{"results": [3]}', "result 1"),
        ('{"cache": {"1": {}}, "tune_params_keys": ["a"]}', "no value for the knob 'a'"),
        ('{"results": [\n{,', "table:2: this is not valid JSON"),
        ('{"a":' * 100_000, "nested too deeply"),
    ],
    ids=range(21),
)
def test_a_bad_table_is_refused_with_the_reason(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_the_size_limit_applies_after_decompression(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MOST_BYTES", 1000)
    with pytest.raises(InputError, match="larger than the limit"):
        read(tmp_path, gzip.compress(b"0" * 5000))


def test_repeated_rows_are_merged(tmp_path):
    recording = read(tmp_path, "a,time_us\n1,2\n1,9\n1,3\n2,5\n")
    assert recording.entry({"a": 1}).time_us == 3
    assert "2 rows repeat" in recording.notes[0]


def test_a_second_metric_is_not_a_knob_for_the_model_to_read_the_answer_from(tmp_path):
    rows = "".join(f"{i // 6},{i % 6},{i + 1},{100 / (i + 1)}\n" for i in range(36))
    recording = read(tmp_path, "a,b,time_us,GFLOPS\n" + rows)
    assert recording.names == ("a", "b")
    assert "GFLOPS" in recording.notes[0]


def test_one_space_reads_the_same_in_all_three_formats():
    table = read_recording(shared_path("data/tuning-spaces/convolution_a100.csv.gz"))
    assert (len(table.entries), table.optimum_us) == (4362, pytest.approx(553.6))
    for name in "kt_cache_convolution_a100.json.gz", "T4_convolution_a100.json.gz":
        other = read_recording(shared_path(f"data/tuning-formats/{name}"))
        assert len(other.entries) == len(table.entries)
        for config in other.space.listed:
            ours, theirs = table.entry(config), other.entry(config)
            assert ours.verdict == theirs.verdict
            assert ours.time_us is None or abs(ours.time_us / theirs.time_us - 1) < 1e-5


@pytest.mark.parametrize("ending", ["", ",", ',\n"4": {"a": 4, "ti'])
def test_an_interrupted_kernel_tuner_cache_keeps_its_whole_entries(tmp_path, ending):
    rows = '"1": {"a": 1, "time": 0.5},\n"2": {"a": 2, "time": "InvalidConfig"},\n"3": {"a": 3, "time": 1e20}'
    recording = read(tmp_path, '{"tune_params_keys": ["a"], "cache": {\n' + rows + ending)
    assert contents(recording) == {(1,): (Verdict.CORRECT, 500), (3,): (Verdict.RUNTIME, None)}


OUTCOMES = [
    Outcome(
        {"tile": 16 << i, "fuse": bool(i % 2), "word": "=cmd()"},
        status,
        reason=None if i < 2 else '=HYPERLINK("x"),\nmore',
        time_us=12.5 * (i + 1) if i < 2 else None,
        vtcm_bytes=4096,
    )
    for i, status in enumerate(Status)
]


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.json", "out.json.gz"])
def test_an_export_reads_back(tmp_path, name):
    write_results(tmp_path / name, OUTCOMES, Timing.SIMULATED)
    recording = read_recording(tmp_path / name)
    run = [each for each in OUTCOMES if each.status not in (Status.SKIPPED, Status.OVER_VTCM)]
    assert list(recording.space.listed) == [each.config for each in run]
    assert [entry.time_us for entry in recording.entries.values()] == [each.time_us for each in run]
    assert len({entry.verdict for entry in recording.entries.values()}) == 5
    assert recording.simulated


def test_the_t4_export_is_valid(tmp_path):
    schema = json.loads(shared_path("data/tuning-formats/T4-results-schema-1.0.0.json").read_text())
    write_results(tmp_path / "out.json", OUTCOMES, Timing.MEASURED)
    jsonschema.validate(json.loads((tmp_path / "out.json").read_text()), schema)


def test_no_exported_cell_is_a_formula(tmp_path):
    write_results(tmp_path / "out.csv", OUTCOMES, Timing.MEASURED)
    with (tmp_path / "out.csv").open(newline="") as file:
        assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row)
