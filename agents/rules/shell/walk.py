"""Follows every path through a command line, and lists the commands on them.

A `cd` may fail and a branch may be skipped, so the walk carries each state that the shell could be in.
"""

import re
from functools import lru_cache
from typing import Any

from tree_sitter import Node

from secondpass.agents.rules.paths import Unknowable, normal_path
from secondpass.agents.rules.shell.command import Surroundings, describe, redirect, test_words
from secondpass.agents.rules.shell.launchers import IN_THIS_SHELL, launch
from secondpass.agents.rules.shell.state import SETS_VARIABLES, State, assignment, declared, moved, settable
from secondpass.agents.rules.shell.syntax import Stage, heredoc_text, parse, stages, text, unreadable
from secondpass.agents.rules.shell.words import Expander, UnknownWord

MAX_WORK = 200_000
"""In characters read or produced. Each command and each argument counts as 100 more."""
MAX_DEPTH = 16


States = set[State]
Ends = tuple[States, States]
"""Where the shell may be after success, and after failure."""


def follow(line: str, cwd: str, home: str) -> list[dict[str, Any]]:
    if isinstance(found := _followed(line, cwd, home), str):
        raise Unknowable(found)
    return found


@lru_cache(maxsize=16)
def _followed(line: str, cwd: str, home: str) -> list[dict[str, Any]] | str:
    """The commands, or what is unknown. Each rule asks again, and the lines that fail are the costly ones."""
    walk = _Walk(home)
    try:
        walk.script(line, {State(normal_path(".", cwd, home), ()).assign("HOME", home or None)})
    except Unknowable as error:
        return error.what
    return list(walk.found.values())


class _Walk:
    def __init__(self, home: str) -> None:
        self.found: dict[str, dict[str, Any]] = {}
        self._home, self._work, self._depth = home, 0, 0
        self._loops: list[States] = []

    def _charge(self, work: int) -> None:
        self._work += work
        if self._work > MAX_WORK or self._depth > MAX_DEPTH:
            raise Unknowable("the command line is too large or too deeply nested to follow")

    def script(self, line: str, states: States) -> States:
        self._charge(len(line))
        return self._block(parse(line).children, states)

    def _block(self, nodes: list[Node], states: States) -> States:
        self._depth += 1
        self._charge(0)
        for node, following in zip(nodes, [*nodes[1:], None], strict=False):
            if node.is_named and node.type != "comment":
                ends = self._statement(node, states)
                states = states if following and following.type == "&" else ends
        self._depth -= 1
        return states

    def _statement(self, node: Node, states: States) -> States:
        pipelines: list[list[Stage]] = []
        for stage in stages(node):
            pipelines += [] if stage.after == "|" else [[]]
            pipelines[-1].append(stage)
        passed, failed = states, set[State]()
        for pipeline in pipelines:
            joint = pipeline[0].after
            before = failed if joint == "||" else passed
            good, bad = [self._stage(stage, before) for stage in pipeline][-1]
            if len(pipeline) > 1:  # Bash runs the last stage in a subshell, and zsh does not.
                good = bad = good | bad | before
            if pipeline[0].negated:
                good, bad = bad, good
            passed, failed = (passed | good, bad) if joint == "||" else (good, failed | bad)
        return passed | failed

    def _stage(self, stage: Stage, states: States) -> Ends:
        good, bad = set[State](), set[State]()
        for state in sorted(states):
            self._charge(100 + len(state.cwd) + sum(len(value) + 10 for _, value in state.variables))
            for seen in self._loops:
                seen.add(state)
            ends = self._one(stage, state)
            good, bad = good | ends[0], bad | ends[1]
        return good, bad

    def _one(self, stage: Stage, state: State) -> Ends:
        words = Expander(dict(state.variables, PWD=state.cwd), lambda node: self._substitute(node, state))
        node, around = stage.node, Surroundings(variables=words.names_read)
        extra = [word for each in stage.redirects for word in redirect(each, words, around, state.cwd, self._home)]
        if node is not None and node.type == "command":
            for child in node.named_children:
                if child.type == "variable_assignment":
                    around.assigned.append(assignment(child, words)[0])
                elif child.type == "subshell":
                    raise unreadable(node)
            parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument"), *extra]
            return self._run([word for part in parts for word in words.arguments(part)], around, state)
        if extra:
            raise unreadable(stage.redirects[0])
        after = {state} if node is None else self._compound(node, words, around, state)
        if around.reads or around.writes or around.assigned or around.variables:
            self._record("", [], around, state)
        return after, after | ({state} if stage.redirects else set())

    def _compound(self, node: Node, words: Expander, around: Surroundings, state: State) -> States:
        inner = [child for child in node.children if "redirect" not in child.type or "statement" in child.type]
        match node.type:
            case "subshell":
                self._block(inner, {state})
                return {state}
            case "compound_statement" if inner[0].type == "{":
                return self._block(inner, {state})
            case "variable_assignment" | "variable_assignments" | "declaration_command" | "unset_command":
                return {declared(node, words, around, state)}
            case "test_command":
                self._run([*test_words(node, words)], around, state)
                return {state}
            case "if_statement" | "while_statement" | "case_statement":
                if subject := node.child_by_field_name("value"):
                    words.value(subject)
                return self._any_order(_bodies(node, words), {state}, repeat=node.type == "while_statement")
            case "for_statement" if (name := node.child_by_field_name("variable")) and inner[0].type == "for":
                around.assigned.append(settable(text(name)))
                values = [word for value in node.children_by_field_name("value") for word in words.arguments(value)]
                states = {state}
                for value in values or [UnknownWord("$@")]:
                    states = {each.assign(text(name), value) for each in states}
                    # A wildcard or an unknown word stands for any number of turns.
                    many = isinstance(value, UnknownWord) or bool(re.search(r"[*?\[]", value))
                    states = self._any_order(_bodies(node, words), states, repeat=many)
                return {each.assign(text(name), None) for each in states}
        raise Unknowable(f"what the {node.type.replace('_', ' ')} {text(node)!r:.40} would run")

    def _any_order(self, bodies: list[list[Node]], states: States, repeat: bool) -> States:
        """Each body may be skipped, or left half-way by `break` or `continue`."""
        seen = set(states)
        self._loops.append(seen)
        while True:
            size = len(seen)
            for body in bodies:
                seen |= self._block(body, set(seen))
            if not repeat or len(seen) == size:
                return self._loops.pop()

    def _substitute(self, node: Node, state: State) -> str | None:
        inner = node.named_children
        if inner and inner[0].type == "file_redirect":  # $(<file)
            self._stage(Stage(None, redirects=inner), {state})
            return None
        self._block(node.children, {state})
        if len(inner) == 1 and text(inner[0]) == "pwd":
            return state.cwd
        # How agents write a message of several lines.
        if len(inner) == 1 and re.match(r"cat <<-? ?\S+\n", text(inner[0])) and len(parts := stages(inner[0])) == 1:
            body, literal = heredoc_text(parts[0].redirects[0])
            return body.rstrip("\n") if literal and len(parts[0].redirects) == 1 else None
        return None

    def _record(self, name: str, args: list[str], around: Surroundings, state: State) -> None:
        self._charge(sum(100 + len(arg) + len(state.cwd) for arg in args))
        command = describe(name, args, around, state.cwd, self._home)
        self.found.setdefault(repr(command), command)

    def _run(self, words: list[str], around: Surroundings, state: State) -> Ends:
        name, *args = words or [""]
        if isinstance(name, UnknownWord) or (name != "[" and re.search(r"[*?\[]|^=", name)):
            raise Unknowable(f"which program {str(name)!r:.60} is")
        program = name.rpartition("/")[2]
        started = launch(program, args, around.stdin)
        around.assigned += [settable(each) for each in started.assigned]
        around.launcher = bool(started.commands) or started.script is not None
        self._record(name, started.own, around, state)
        if name in ("cd", "pushd", "chdir"):
            return {moved(args, around, state, self._home)}, {state}
        if name in ("test", "[", "printf") and "-v" in args:
            raise Unknowable(f"what {name} -v would evaluate")
        if name in SETS_VARIABLES:
            for arg in (arg for arg in args if arg[:1] not in ("", "-")):
                settable(arg.partition("=")[0])
            kept = [pair for pair in state.variables if pair[0] == "HOME" and "HOME" not in "".join(args)]
            state = State(state.cwd, tuple(kept))
            return {state}, {state}
        # Another process inherits only what was exported, which is not tracked, and sudo changes HOME too.
        inside = state
        if name not in IN_THIS_SHELL:
            kept = [pair for pair in state.variables if pair[0] == "HOME" and program not in ("sudo", "doas", "env")]
            inside = State(normal_path(started.directory or ".", state.cwd, self._home), tuple(kept))
        for assigned in around.assigned:
            inside = inside.assign(assigned, None)
        after = self.script(started.script, {inside}) if started.script is not None else set()
        self._depth += 1
        for command in started.commands:
            after = after.union(*self._run(command, Surroundings(), inside))
        self._depth -= 1
        after = (after if name in IN_THIS_SHELL else set()) | {state}
        return after, after


def _bodies(node: Node, words: Expander) -> list[list[Node]]:
    """The lists of statements in an `if`, a loop or a `case`, conditions included."""
    bodies: list[list[Node]] = [[]]
    header = [*node.children_by_field_name("value"), *node.children_by_field_name("variable")]
    for child in node.children:
        if child in header:
            if node.type == "case_item" and child.type != "extglob_pattern":
                words.value(child)
        elif child.type in ("do_group", "elif_clause", "else_clause", "case_item"):
            bodies += _bodies(child, words)
        else:
            bodies[-1].append(child)
    return bodies
