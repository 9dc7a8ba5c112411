"""Reads SQL token by token, for the statements that sqlglot passes through unchecked."""

import re
from collections.abc import Callable
from typing import TypeVar

from .errors import SqlError

T = TypeVar("T")
TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?\*/)|(?P<string>[rR]'[^']*'|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
    r"""|(?P<quoted>`(?:[^`]|``)*`)|(?P<word>\w+)|=>|::|\S""",
    re.DOTALL | re.ASCII,
)
ESCAPES = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a", "%": "\\%", "_": "\\_"}


def quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def literal(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def splice(sql: str, edits: list[tuple[int, int, str]]) -> str:
    for start, end, text in sorted(edits, reverse=True):
        sql = sql[:start] + text + sql[end:]
    return sql


def _unescape(escape: re.Match[str]) -> str:
    return chr(int(escape[1][1:], 16)) if len(escape[1]) > 1 else ESCAPES.get(escape[1], escape[1])


class Cursor:
    def __init__(self, sql: str, start: int = 0) -> None:
        self.sql = sql
        self.tokens = [token for token in TOKEN.finditer(sql, start) if token.lastgroup != "comment"]
        while self.tokens and self.tokens[-1][0] == ";":
            self.tokens.pop()
        self.at = 0

    @property
    def done(self) -> bool:
        return self.at >= len(self.tokens)

    @property
    def start(self) -> int:
        """Where the next token starts."""
        return len(self.sql) if self.done else self.tokens[self.at].start()

    @property
    def end(self) -> int:
        """Where the last token that was taken ends."""
        return self.tokens[self.at - 1].end()

    def sees(self, words: str) -> bool:
        wanted = words.split()
        return [token[0].upper() for token in self.tokens[self.at : self.at + len(wanted)]] == wanted

    def sees_string(self) -> bool:
        return not self.done and self.tokens[self.at].lastgroup == "string"

    def takes(self, words: str) -> bool:
        if seen := self.sees(words):
            self.at += len(words.split())
        return seen

    def expect(self, words: str) -> None:
        if not self.takes(words):
            raise self.error()

    def finish(self) -> None:
        if not self.done:
            raise self.error()

    def error(self) -> SqlError:
        near = "end of input" if self.done else f"'{self.tokens[self.at][0]}'"
        return SqlError("PARSE_SYNTAX_ERROR", f"Syntax error at or near {near}.")

    def take(self, *kinds: str) -> str:
        if self.done or (kinds and self.tokens[self.at].lastgroup not in kinds):
            raise self.error()
        self.at += 1
        return self.tokens[self.at - 1][0]

    def identifier(self) -> str:
        text = self.take("word", "quoted")
        return text[1:-1].replace("``", "`") if text[0] == "`" else text

    def name(self) -> list[str]:
        parts = [self.identifier()]
        while self.takes("."):
            parts.append(self.identifier())
        return parts

    def number(self) -> int:
        if self.done or not self.tokens[self.at][0].isdigit():
            raise self.error()
        return int(self.take())

    def string(self) -> str:
        """Adjacent literals are joined, so a doubled quote is lost."""
        text = self.take("string")
        value = text[2:-1] if text[0] in "rR" else re.sub(r"(?s)\\(u[0-9a-fA-F]{4}|.)", _unescape, text[1:-1])
        return value + self.string() if self.sees_string() else value

    def list_of(self, item: Callable[[], T], opening: str = "(", closing: str = ")") -> list[T]:
        self.expect(opening)
        items = [item()]
        while self.takes(","):
            items.append(item())
        self.expect(closing)
        return items

    def properties(self) -> dict[str, str]:
        def pair() -> tuple[str, str]:
            key = self.string() if self.sees_string() else ".".join(self.name())
            self.takes("=")
            return key, self.string() if self.sees_string() else self.take("word").lower()

        return dict(self.list_of(pair))

    def until(self, *stops: str) -> str:
        """The text up to the first of these words outside parentheses, or to the end."""
        start, depth = self.start, 0
        while not self.done and (depth or not any(map(self.sees, stops))):
            depth += {"(": 1, ")": -1}.get(self.take(), 0)
        return self.sql[start : self.end]

    def rest(self) -> str:
        return self.until()
