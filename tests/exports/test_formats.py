import csv
import io
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from synth_ai import evaluate, task_app
from synth_ai.cli import main
from synth_ai.export.csv import cell
from synth_ai.export.markdown import code
from tests.app_server import scored
from tests.support import exported, run_cli, strict_json
from tests.viewer.samples import MARKUP, PIXEL, TOOLS, run_markup, run_replies, run_sums

CONTROL = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x80-\x9f\u202e]")
GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("exports") / "store.db"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(path.parent)
        run_sums(path, "weak", max_error_rate=0.1, fail_under=0.5)
        run_sums(path, "strong", baseline="weak")
        run_markup(path, "http://127.0.0.1:9/pixel.png")
    return path


def attempt(trace_db, *args):
    """In this process, since most of a command's time is its start."""
    return CliRunner().invoke(main, ["export", "--trace-db", str(trace_db), *map(str, args)])


def export(trace_db, form, *args):
    result = attempt(trace_db, "--format", form, "-o", "out", *args)
    assert result.exit_code == 0, result.output
    return Path("out").read_bytes().decode()


def lines(trace_db, form, *args):
    return list(map(strict_json, export(trace_db, form, *args).splitlines()))


def rows(trace_db, *args):
    text = export(trace_db, "csv", *args)
    assert text.startswith("\ufeff")
    return list(csv.DictReader(io.StringIO(text[1:], newline="")))


@pytest.mark.slow
def test_every_format_comes_from_either_kind_of_store(trace_db):
    run_sums(trace_db, "weak", seeds="5-9")
    assert [line["seed"] for line in lines(trace_db, "jsonl")] == [5, 6, 7, 8, 9]
    assert len(lines(trace_db, "chat")) == 4
    assert [row["metadata.a"] for row in rows(trace_db)] == list("56789")
    assert ElementTree.fromstring(export(trace_db, "junit")).get("tests") == "6"
    assert "**0.500**" in export(trace_db, "markdown")
    assert export(trace_db, "html").count('class="entry"') == 5


@pytest.mark.slow
def test_chat_holds_whole_conversations_in_the_fine_tuning_form(store):
    examples = lines(store, "chat", "weak", "--min-score", 1)
    assert [each["metadata"]["seed"] for each in examples] == list(range(0, 60, 3))
    call = {"name": "add", "arguments": '{"b": 2}'}
    question = [
        {"type": "text", "text": "What is 3 plus 2?"},
        {"type": "image_url", "image_url": {"url": PIXEL}},
    ]
    assert examples[1]["messages"] == [
        {"role": "system", "content": "Use the tool."},
        {"role": "user", "content": question},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": "call_add_0", "type": "function", "function": call}],
        },
        {"role": "tool", "content": "5", "tool_call_id": "call_add_0"},
        {"role": "assistant", "content": "It is 5."},
    ]
    assert examples[1]["tools"] == TOOLS
    assert examples[1]["metadata"].items() >= {"score": 1, "repeat": 0, "model": "weak"}.items()


@pytest.mark.slow
def test_min_score_follows_the_named_score_and_says_what_it_left_out(store):
    flags = ("weak", "--score", "brevity", "--min-score", 0.3)
    said = attempt(store, *flags, "--format", "chat", "-o", "out").stderr
    assert "19 conversations. Left out: 39 under --min-score, 1 failed, 1 with no score" in said
    assert {each["metadata"]["score"] for each in lines(store, "chat", *flags)} == {1 / 3}
    assert len(lines(store, "jsonl", *flags)) == len(rows(store, *flags)) == 19


def test_chat_mends_what_a_trainer_would_refuse():
    asked, answered = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}
    calling = {"role": "assistant", "tool_calls": [{"tool": "look", "args": {"at": "é"}}]}
    result = {"role": "tool", "content": {"seen": 1}}
    conversations = [[asked, calling, result, result, answered, asked], [asked]]
    run_replies("s.db", [scored(1, messages=messages) for messages in conversations])
    [example] = lines("s.db", "chat")
    _, call, first, second, last = example["messages"]
    assert call["tool_calls"][0]["function"] == {"name": "look", "arguments": '{"at":"é"}'}
    assert (first["tool_call_id"], first["content"]) == (call["tool_calls"][0]["id"], '{"seen":1}')
    assert (second["role"], last) == ("user", answered)


def test_an_episode_without_a_model_is_exported_turn_by_turn():
    @task_app("walk", tasks=[0])
    def walk(task, policy, episode):
        for place in "abc":
            episode.step(f"at {place}", f"leave {place}", 0)
        return 1

    evaluate(walk, model="m", return_trace=False, trace_db="s.db")
    [example] = lines("s.db", "chat")
    said = [message["content"] for message in example["messages"]]
    assert said == ["at a", "leave a", "at b", "leave b", "at c", "leave c"]


def test_csv_has_a_row_for_each_rollout_and_a_column_for_each_score(store):
    table = rows(store, "weak")
    assert len(table) == 60
    expected = {"official_score": "0.0", "judge.brevity": "0.2", "metric.latency": "1.0"}
    expected |= {"completion": "Désolé, no idea at all.", "metadata.parity": "odd"}
    assert table[1].items() >= expected.items()
    assert (table[7]["status"], table[7]["official_score"]) == ("failed", "")
    assert "no opinion" in table[9]["error.brevity"]


def test_csv_holds_no_formula(store):
    texts = [
        "=1+1",
        "+A1",
        "-2+3",
        "@SUM(A1)",
        "\t=1",
        " \r\n=1",
        "＝1",
        "a;=1",
        "-5",
        "😀" * 20_000,
    ]
    run_replies("s.db", [scored(-1, completion=text) for text in texts])
    table = rows("s.db")
    assert [row["completion"][0] for row in table] == [*"'" * 7, "a", "-", "😀"]
    assert len(table[-1]["completion"].encode("utf-16-le")) < 2 * 32_767
    assert ',"a;=1"' in export("s.db", "csv") and table[0]["official_score"] == "-1.0"
    for row in rows(store, "markup"):
        assert not any(text.startswith(tuple("=+-@")) for text in (*row, *row.values()))


@given(st.text(st.characters() | st.sampled_from("=+-@ \t\r\n1")))
def test_no_text_becomes_a_formula(text):
    written = cell(text)
    assert not written.lstrip().startswith(tuple("=+-@")) or re.fullmatch(r".[\d.]+", written)


def test_no_formula_starts_inside_a_cell_where_semicolons_separate():
    texts = ['x;=HYPERLINK("u");y', "x\n+cmd|' /C calc'!A0", 'x;"@SUM(A1)', "x\n- a (b)\n= 18"]
    run_replies("s.db", [scored(1, completion=text) for text in texts])
    read = csv.reader(io.StringIO(export("s.db", "csv"), newline=""), delimiter=";")
    started = [text for row in read for text in row if text.startswith(tuple("=+-@"))]
    assert started == ["- a (b)", '= 18"']


def test_a_cell_says_that_it_was_cut():
    assert cell("a\r\n" * 20_000).endswith("[cut]")
    assert cell("a\r\n" * 15_000 + "end").endswith("end")


def test_chat_holds_only_text_that_a_tokenizer_takes():
    said = "😀 \\ud83d \\\ud83d \ude00"
    run_replies("s.db", [scored(1, prompt="Smile", completion=said)])
    assert lines("s.db", "chat")[0]["messages"][-1]["content"] == "😀 \\ud83d \\\ufffd \ufffd"


def test_junit_does_not_round_a_score_up_to_its_pass_mark():
    run_replies("s.db", [0.4999999])
    assert "0.4999999, is under 0.5." in export("s.db", "junit")


def test_markdown_outside_a_table_has_no_link_and_no_stray_backslash():
    arms = {name: {"model": "m"} for name in ("(www.example.com)", "a|b", "GH-12")}
    run_replies("s.db", [0, 1], name="x|y", arms=arms)
    blocks = GITHUB.parse(export("s.db", "markdown"))
    for token in (token for block in blocks for token in block.children or ()):
        assert "\\" not in token.content
        assert token.type == "code_inline" or not re.search("www|GH-", token.content)


def test_junit_tells_a_wrong_answer_from_a_failure_and_reports_the_gates(store):
    def problems(*flags):
        root = ElementTree.fromstring(export(store, "junit", "weak", *flags))
        for suite in (root, *root):
            tags = {"tests": "testcase", "failures": "failure", "errors": "error"}
            for name, tag in tags.items():
                assert int(suite.get(name)) == len(list(suite.iter(tag)))
        return {case.get("name"): case[0] for case in root.iter("testcase") if len(case)}

    found = problems()
    assert (len(found), found["seed 1"].tag, found["seed 7"].tag) == (41, "failure", "error")
    assert "no idea" in found["seed 1"].text and "on fire" in found["seed 7"].get("message")
    assert "is under 0.5" in found["fail_under"].get("message")
    assert list(problems("--min-score", 0)) == ["fail_under", "seed 7"]
    assert "no opinion" in problems("--score", "brevity")["seed 9"].get("message")


def test_junit_of_an_unfinished_run_is_not_green():
    run_replies(
        "s.db", [scored(1, usage={"input_tokens": 9, "output_tokens": 9})] * 9, budget_tokens=1
    )
    root = ElementTree.fromstring(export("s.db", "junit"))
    assert root.find(".//testcase[@name='complete']/error") is not None
    assert int(root.get("skipped")) > 0


def test_markdown_gives_the_result_with_its_failures_and_its_comparison(store):
    text = export(store, "markdown", "strong")
    assert "| `strong` | **0.983** | [0.910, 0.997] | 0.967 | 59 of 60 | 1 |" in text
    assert "**Better:** strong is better than weak (+0.644, 95% interval [" in text
    assert "- Worse on 1: seed 0\n" in text and "the calculator is on fire" in text
    assert "**Gate FAILED:**" in export(store, "markdown", "weak")
    assert "| `a` | Mean" in export(store, "markdown", "weak", "--group-by", "a")


@pytest.mark.slow
def test_markup_stays_text_in_every_format(store):
    for form in ("jsonl", "chat", "csv", "junit", "markdown", "html"):
        assert not CONTROL.search(export(store, form, "markup")), form
    assert lines(store, "jsonl", "markup")[0]["completion"].startswith(f"{MARKUP}\ud800")
    root = ElementTree.fromstring(export(store, "junit", "markup"))
    assert any(
        "<script>window.pwned=1</script>" in (each.text or "") for each in root.iter("error")
    )
    assert "<img class=pwned" not in export(store, "html", "markup")
    blocks = GITHUB.parse(export(store, "markdown", "markup"))
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} <= {
        "text",
        "code_inline",
        "strong_open",
        "strong_close",
    }
    assert not any(
        re.search("pwned|@team", token.content) for token in inline if token.type == "text"
    )
    assert sum("pwned" in token.content for token in inline) > 5
    for command in (["show", "markup"], ["show", "markup", "--seed", "0"], ["compare", "markup"]):
        shown = CliRunner().invoke(main, [*command, "--trace-db", str(store)], color=True)
        assert shown.exit_code == 0 and "[red]|`@team`\\x1b[2J" in shown.output
        assert not CONTROL.search(shown.output)


@given(st.text(st.sampled_from("`|\\<>*[]() \na@!")))
def test_no_text_leaves_its_markdown_cell(text):
    blocks = GITHUB.parse(f"| a | b |\n| --- | --- |\n| {code(text)} | end |")
    cells = [[token.type for token in block.children] for block in blocks if block.children]
    assert (cells[2:], blocks[-5].content) == ([["code_inline"], ["text"]], "end")


@pytest.mark.slow
def test_the_report_says_when_it_holds_only_some_transcripts(store):
    text = export(store, "html", "strong", "--limit", 5)
    assert text.count('class="entry"') == 5 and "3 of the 60 that finished" in text
    assert set(re.findall('href="#([^"]*)"', text)) <= set(re.findall('id="([^"]*)"', text))
    assert str(store.parent) not in text
    # Seed 3 failed in both arms, and the next seed would have only one of its two.
    assert re.findall('data-seed="(.)"', export(store, "html", "markup", "--limit", 3)) == ["3"] * 2
    assert "Search the transcripts" not in export(store, "html", "strong", "--limit", 0)


@pytest.mark.slow
def test_stdout_is_the_default_and_a_suffix_chooses_the_format(store):
    assert len(exported("weak", "--trace-db", store)) == 60
    in_ascii = {"LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    assert (
        "Désolé"
        in run_cli("export", "weak", "--trace-db", store, "--format", "csv", env=in_ascii).stdout
    )
    for name, start in (("new/a.HTML", "<!doctype"), ("a.xml", "<?xml"), ("a.md", "###")):
        assert attempt(store, "-o", name).exit_code == 0
        assert Path(name).read_text().startswith(start)
    assert attempt(store, "-o", "a.txt").exit_code == 0
    assert json.loads(Path("a.txt").read_text().splitlines()[0])["seed"] == 0


@pytest.mark.parametrize(
    ("flags", "exit_code", "says"),
    [
        (["nope"], 1, "No run `nope`"),
        (["weak", "--format", "chat", "--min-score", 2], 1, "59 under --min-score"),
        (["weak", "--score", "brevty", "--min-score", 0], 1, "Did you mean `brevity`"),
        (["weak", "--format", "html", "--group-by", "colour"], 1, "no task has the key"),
        (["--format", "markdown", "--min-score", 1], 2, "is for jsonl, chat, csv, junit"),
        (["--min-score", "nan"], 2, "must be a number"),
    ],
)
def test_a_refused_export_leaves_the_old_file(store, flags, exit_code, says):
    Path("out").write_text("precious")
    result = attempt(store, *flags, "-o", "out")
    assert (result.exit_code, says in result.stderr) == (exit_code, True), result.stderr
    assert [path.read_text() for path in Path().iterdir()] == ["precious"]


def test_an_output_that_cannot_be_written_is_named(store):
    assert "is the trace database" in attempt(store, "-o", store).stderr
    assert "Cannot write .: Is a directory" in attempt(store, "-o", ".").stderr


@pytest.mark.slow
def test_an_export_keeps_the_permissions_of_the_file_that_it_replaces(tiny):
    run_cli("eval")
    (private := tiny / "private.jsonl").touch(0o600)
    run_cli("export", "--output", private)
    assert (private.stat().st_mode & 0o777, bool(private.read_text())) == (0o600, True)
