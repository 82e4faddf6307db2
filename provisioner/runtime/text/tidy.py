"""Tidies typed or pasted text, so that a YAML parser reads it as it was meant.

Only what stands between values changes. Quoted text and the body of a script are left alone.
"""

import re

from provisioner.runtime.text.tree import MAX_DEPTH, too_deep

_BLANK = r"[ \t\u00a0\u2000-\u200b\u202f\u3000\ufeff]"
_BLANKS = re.compile(f"{_BLANK}*")
_NO_WIDTH = re.compile("[\u200b\ufeff]")
_QUOTED = re.compile(r"""\"(?:[^"\\]|\\.)*"|'(?:[^']|'')*'""", re.DOTALL)
_CURLY = re.compile('[\u201c\u201d]([^"\u201c\u201d\n]*)[\u201c\u201d]')
_COMMENT = re.compile("#.*")
_SCRIPT_COMMENT = re.compile(r"//.*|/\*(?s:.*?)(?:\*/|\Z)")
_BLOCK_HEADER = re.compile(rf"[|>][-+0-9]{{0,2}}(?={_BLANK}*(#.*)?\n)")
_PROPERTY = re.compile(r"[&!][\w!-]*")
_BARE_KEY = re.compile(rf"([\w.$-]+){_BLANK}*:(?![\w.-]+: )")
_WORD = re.compile(r"[\w./]+|.")
_LINE = re.compile(r".*\n?")


def tidy(text: str, *, tab_width: int) -> str:
    return _Tidier(re.sub(r"\r\n?", "\n", text), tab_width).run()


class _Tidier:
    def __init__(self, text: str, tab_width: int) -> None:
        self._text = text
        self._tab_width = tab_width
        self._at = 0
        self._out: list[str] = []
        self._column = 0
        self._open: list[str] = []  # These are the brackets that are open.
        self._last = "\n"  # This is the last mark, or nothing inside a value.
        self._key_column = 0  # A script's body must stand to the right of this key or dash.
        self._like_json = bool(re.match(rf"({_BLANK}|\n)*[\[{{/]", text))

    def run(self) -> str:
        while self._at < len(self._text):
            if blanks := self._take(_BLANKS):
                self._blanks(blanks)
            elif self._text[self._at] == "#" and self._text[self._at - 1 : self._at] in " \t\n\xa0":
                self._take(_COMMENT)
            elif not self._script_comment() and not (self._last and self._opening()):
                self._word()
        return "".join(self._out)

    def _take(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self._text, self._at)
        self._at += len(match[0]) if match else 0
        return match[0] if match else ""

    def _put(self, text: str) -> None:
        self._out.append(text)
        _, line_break, after = text.rpartition("\n")
        self._column = len(after) + (0 if line_break else self._column)

    def _spaces(self, blanks: str, column: int = 0) -> str:
        plain = re.sub("[^\t]", " ", _NO_WIDTH.sub("", blanks))
        offset = column % self._tab_width
        return (" " * offset + plain).expandtabs(self._tab_width)[offset:]

    def _blanks(self, blanks: str) -> None:
        if not self._last and self._text[self._at : self._at + 1] not in "\n#:,]}":
            self._put(blanks.replace("\t", " "))  # These blanks are inside a value.
        else:
            self._put(
                self._spaces(blanks.replace("\t", " ") if self._open else blanks, self._column)
            )

    def _script_comment(self) -> bool:
        """Drops a JavaScript comment, where it cannot be part of a path or a URL."""
        if not self._like_json or self._last == ":" or not (self._last or self._out[-1].isspace()):
            return False
        comment = self._take(_SCRIPT_COMMENT)
        self._put("\n" * comment.count("\n"))
        return bool(comment)

    def _opening(self) -> bool:
        """Handles the marks that have a meaning only at the start of a key or a value."""
        if self._last in "\n-" and self._text[self._at] not in "|>":
            self._key_column = self._column
        if self._open[-1:] == ["{"] and self._last in "{," and (key := self._take(_BARE_KEY)):
            # YAML needs a space here, although JavaScript does not.
            self._put(f"{_BLANKS.sub('', key)} ")
            self._last = ":"
        elif quoted := self._take(_QUOTED):
            self._put(quoted)
            self._last = '"'
        elif quoted := self._take(_CURLY):
            self._put(f'"{quoted[1:-1]}"')
            self._last = '"'
        elif not self._open and (header := self._take(_BLOCK_HEADER)):
            self._take(_LINE)
            self._put(f"{header}\n")
            self._block()
        elif anchor := self._take(_PROPERTY):
            self._put(anchor)
        else:
            return False
        return True

    def _block(self) -> None:
        """Copies a block of text. Only the indentation that its lines share is changed."""
        margin, self._last = None, "\n"
        while line := next(_LINE.finditer(self._text, self._at))[0]:
            blanks = next(_BLANKS.finditer(line))[0]
            if line[len(blanks) :] not in ("", "\n"):
                if len(self._spaces(blanks)) <= self._key_column:
                    return
                spaces = blanks[: len(blanks) - len(blanks.lstrip(" "))]
                margin = margin or (spaces if len(spaces) > self._key_column else blanks)
            shared = margin if margin and line.startswith(margin) else blanks
            self._put(self._spaces(shared) + line[len(shared) :])
            self._at += len(line)

    def _word(self) -> None:
        word = self._take(_WORD) or self._take(_LINE)
        spaced = re.match(rf"{_BLANK}|\n|\Z", self._text[self._at : self._at + 1])
        self._put(word)
        if word in "[{" and (self._last or self._open):
            self._open.append(word)
            # A YAML parser would take long to find that this is too deep.
            if len(self._open) > MAX_DEPTH + 1:
                raise too_deep()
        elif word in "]}" and self._open:
            self._open.pop()
            word = '"'  # Like a quote, this ends a value.
        elif word == "\n" and self._open:
            return
        elif not (
            word == "\n"
            or (word == "," and self._open)
            or (word == ":" and (spaced or self._last == '"'))
            or (word == "-" and spaced and self._last)
        ):
            word = ""
        self._last = word
