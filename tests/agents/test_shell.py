"""`commands()` gives what a line would run. No line here is ever run: they are only parsed."""

import random
import shlex

import pytest

from secondpass.agents.rules.paths import Unknowable
from secondpass.agents.rules.shell import commands


def read(line):
    return commands(line, "/p", "/h")


def argvs(line):
    return [[each["program"], *each["written"]] for each in read(line) if each["program"]]


@pytest.mark.parametrize(
    "line",
    [
        "rm -rf x",
        "/bin/rm -rf x",
        "\\rm -rf x",
        "r''m \"-rf\" x",
        "$'\\x72\\155' -rf x",
        "rm {-rf,x}",
        "rm \\\n  -rf x",
        "a | rm -rf x",
        "a && b || rm -rf x",
        "a &\nrm -rf x # note",
        "(a; { rm -rf x; })",
        "echo $(rm -rf x)",
        'echo "$UNSET and `rm -rf x`"',
        "diff <(rm -rf x) b",
        "a > >(rm -rf x)",
        "A=$(rm -rf x) b",
        "A=(1 $(rm -rf x))",
        "export A=$(rm -rf x)",
        "cat <<< $(rm -rf x)",
        "[[ -n $(rm -rf x) ]]",
        "rm > log -rf x",
        "! rm -rf x",
        "if a; then b; elif c; then d; else rm -rf x; fi",
        "while a; do rm -rf x; done",
        "case $1 in a|b) c;; *) rm -rf x;; esac",
        "for p in ls rm; do $p -rf x; done",
        "c='rm -rf'; $c x",
        "sudo -u root -E rm -rf x",
        "env -i A=1 B=2 rm -rf x",
        "nohup nice -n 5 timeout -s KILL 10 command rm -rf x",
        "time rm -rf x",
        "uv run --frozen rm -rf x",
        "xargs -I{} rm -rf x",
        "find . -name a -exec rm -rf x \\; -print",
        "bash -c 'rm -rf x'",
        "bash -euo pipefail -c 'rm -rf x'",
        "sudo sh -lc \"bash -c 'a; rm -rf x'\"",
        "eval 'rm' -rf x",
        "bash <<'END'\nrm -rf x\nEND",
        "sh <<< 'rm -rf x'",
        "cat <<END && rm -rf x\nhello\nEND",
        "cat <<-END | rm -rf x\n\thello\n\tEND",
        "cat > f <<'END'\nit's\nEND\nrm -rf x",
    ],
)
def test_a_command_is_found_however_it_is_spelt(line):
    assert ["rm", "-rf", "x"] in argvs(line)


@pytest.mark.parametrize(
    "line",
    ["echo 'rm -rf x'", "ls # ; rm -rf x", "cat <<'END'\n$(rm -rf x)\nEND", "command -v rm", 'grep "a; rm" \\; rm'],
)
def test_text_that_only_mentions_a_command_is_not_one(line):
    assert "rm" not in [each["program"] for each in read(line)]


@pytest.mark.parametrize(
    "line",
    [
        "$EDITOR x",
        "$(which rm) x",
        "/bin/r? x",
        'eval "$A"',
        'bash -c "$A"',
        "fetch | sh",
        "fetch | bash -s -- a",
        "bash < script",
        "bash <(fetch)",
        "bash <<END\n$A\nEND",
        "xargs sh -c",
        "xargs -I{} sh -c 'cat {}'",
        "xargs env",
        "env -S 'rm x'",
        "sudo $A ls",
        "sudo -s",
        "su -c ls",
        "find $A",
        "f() { ls; }; f",
        "alias ls=rm",
        "trap 'rm x' EXIT",
        "IFS=,; a=rm,x; $a",
        "a=ls; read a; $a",
        "a=ls; printf -v a rm; $a",
        "a=ls; declare -n a=b; $a",
        "a=ls; bash -c '$a'",
        "a=ls; echo ${a:=rm}",
        "a='b[$(rm x)]'; echo $((a))",
        "a='b[$(rm x)]'; [[ a -eq 1 ]]",
        "echo ${!a}",
        "cd $A && ls",
        "ls > $A",
        "echo 'unclosed",
        "ls\0; rm x",
        # The grammar reads each of these otherwise than bash does.
        "r\\\nm x",
        "ls\n\\rm x",
        "ls\n\\\nrm x",
        "echo a\rb",
        "echo `a \\`rm x\\``",
        "echo `a` `rm x`",
        "echo ${a:-`rm x`}",
        "cat <<END\n  $(rm x)\nEND",
        "cat <<END\n`rm x`\nEND",
        "cat <<END\n END\necho '\nEND\nrm x\n'",
        "[ a > b ]",
        "[ a || rm ]",
        "coproc rm x",
    ],
)
def test_what_only_running_would_tell_is_unknown(line):
    with pytest.raises(Unknowable, match=r"^unknown: "):
        read(line)


@pytest.mark.parametrize(
    "line",
    ["rm $A", 'rm "$(ls)"', "ls | xargs rm", "find . -exec rm {} +", "rm ~other/x", "rm .*/x", "HOME=$A; rm ~/x"],
)
def test_an_unknown_argument_leaves_a_rule_nothing_to_misread(line):
    [command] = [each for each in read(line) if each["program"] == "rm"]
    assert command["known"] is False
    assert not command.keys() & {"args", "flags", "operands", "paths"}


@pytest.mark.parametrize(
    ("line", "paths"),
    [
        ('rm a//b/../c ~/d $HOME/e "$PWD"/f $(pwd)/..', {"/p/a/c", "/h/d", "/h/e", "/p/f", "/"}),
        ("rm -- -a 'b c' {d,e}{1..2}", {"/p/-a", "/p/b c", "/p/d1", "/p/d2", "/p/e1", "/p/e2"}),
        ("rm --out=/a -o/b", {"/a", "/b"}),
        ("cd /etc && rm a", {"/etc/a"}),
        ("cd /etc; rm a", {"/etc/a", "/p/a"}),
        ("cd /etc || rm a", {"/p/a"}),
        ("cd /etc && ls 2>&1 | rm a", {"/etc/a"}),
        ("(cd /etc); rm a", {"/p/a"}),
        ("cd && rm a", {"/h/a"}),
        ("cd /etc && cd - && rm a", {"/p/a"}),
        ("command cd /etc && rm a", {"/etc/a", "/p/a"}),
        ("env -C /etc rm a", {"/etc/a"}),
        ("cd b && bash -c 'rm ../../a'", {"/a"}),
        ("while x; do rm a; cd ..; done", {"/p/a", "/a"}),
        ("d=/etc; x && d=/tmp; rm $d/a", {"/etc/a", "/tmp/a"}),
        ("for d in b c; do rm $d; done", {"/p/b", "/p/c"}),
        ("d=b; while x; do d=/etc; y && break; d=c; done; rm $d", {"/p/b", "/etc", "/p/c"}),
    ],
)
def test_paths_are_resolved_in_every_folder_that_the_shell_could_be_in(line, paths):
    assert {path for each in read(line) if each["program"] == "rm" for path in each["paths"]} == paths


def test_a_command_has_its_flags_redirections_and_variables():
    [command] = read("A=$B ./bin/tool -xz --level=3 in <i >>../o 2>&1 &>e")
    assert (command["program"], command["file"], command["operands"]) == ("tool", "/p/bin/tool", ["in"])
    assert command["flags"] == ["-xz", "-x", "-z", "--level"]
    assert (command["reads"], command["writes"]) == (["/p/i"], ["/o", "/p/e"])
    assert (command["assigned"], command["variables"]) == (["A"], ["B"])


@pytest.mark.parametrize("line", ["> /a", "{ ls; } > /a", "cd / && ls > a", "cat <<END > /a\nx\nEND", "ls >& /a"])
def test_no_redirection_is_lost(line):
    assert [path for each in read(line) for path in each["writes"]] == ["/a"]


def test_a_message_in_a_here_document_is_known():
    line = "git commit -m \"$(cat <<'EOF'\nIt's done (at last)\n\nSee $HOME.\nEOF\n)\""
    assert read(line)[-1]["args"] == ["commit", "-m", "It's done (at last)\n\nSee $HOME."]


def test_a_long_line_in_another_script_is_read_whole():
    words = [f"退款é{n}" * 5 for n in range(200)]
    assert argvs(f"echo {' '.join(words)}") == [["echo", *words]]


def test_quoted_arguments_come_back_exactly_or_not_at_all():
    seeded, understood = random.Random(1), 0
    quotings = [
        shlex.quote,
        lambda word: '"' + "".join("\\" + char if char in '$`"\\' else char for char in word) + '"',
        lambda word: "".join(char if char.isalnum() else "'\n'" if char == "\n" else "\\" + char for char in word),
    ]
    for _ in range(600):
        words = ["".join(seeded.choices("ab1 \t\n'\"\\$`;&|<>(){},#=!é", k=seeded.randint(1, 5))) for _ in range(3)]
        line = "tool " + " ".join(seeded.choice(quotings)(word) for word in words)
        try:
            found = argvs(line)
        except Unknowable:
            continue
        assert found == [["tool", *words]], line
        understood += 1
    assert understood > 400


def test_any_text_is_read_or_unknown():
    pieces = [
        *[
            ";",
            "&",
            "|",
            "&&",
            "||",
            "(",
            ")",
            "{",
            "}",
            "<",
            ">",
            "<<",
            "<<<",
            ">&",
            "$",
            "$(",
            "${",
            "`",
            "'",
            '"',
            "\\",
            "#",
            "=",
            "!",
            "[",
            "]",
            "[[",
            "]]",
            "$((",
            "))",
        ],
        "\n",
        " ",
        " ",
    ]
    pieces += [
        "a",
        "x=1",
        "cd",
        "if",
        "then",
        "fi",
        "for",
        "in",
        "do",
        "done",
        "case",
        "esac",
        "export",
        "env",
        "bash",
        "-c",
        "eval",
        "END",
        "2",
    ]
    seeded, understood = random.Random(2), 0
    for _ in range(4000):
        line = "".join(piece + seeded.choice(["", " "]) for piece in seeded.choices(pieces, k=seeded.randint(1, 7)))
        try:
            understood += bool(read(line))
        except Unknowable:
            continue
    assert understood > 100


@pytest.mark.parametrize(
    "line",
    [
        "a" * 70_000,
        "a;" * 5000,
        "a|" * 16_000,
        "$[" * 16_000,
        "a&&" * 500 + "a",
        "$(a " * 40 + ")" * 40,
        "eval " * 40 + "a",
        "sudo " * 400 + "a",
        "a=xx;" + "a=$a$a;" * 40,
        "while a; do cd b; done",
        "".join(f"cd {n};" for n in range(40)),
    ],
    ids=lambda line: line[:12],
)
def test_a_line_that_would_cost_too_much_is_unknown(line):
    with pytest.raises(Unknowable, match=r"longer than|more than|too large|grows past|too intricate"):
        read(line)
