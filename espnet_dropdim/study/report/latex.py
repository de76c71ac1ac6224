"""Tables as LaTeX that any engine compiles with booktabs alone, whatever the labels hold."""

import itertools
import math
import re
import textwrap
import unicodedata
from collections.abc import Sequence

from espnet_dropdim.study.report.table import Bold, Table

_PREAMBLE = r"""% These tables need \usepackage{booktabs}. With graphicx, one that is too wide is scaled to fit.
\providecommand{\dropdimfit}[1]{\sbox0{#1}\ifdim\wd0>\linewidth
  \ifdefined\resizebox\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi\else\usebox0\fi}"""
_CHARACTER_MACRO = r"""% Chinese, Japanese and Korean need xeCJK, luatexja or CJKutf8.
% Other scripts need XeLaTeX or LuaLaTeX, and a font.
% A character that cannot be set is shown as its code point.
\DeclareRobustCommand{\dropdimchar}[2]{\ifdefined\Umathcode
  \iffontchar\font"#1 #2\else\texttt{U+#1}\fi\else\texttt{U+#1}\fi}
\DeclareRobustCommand{\dropdimcjk}[3]{\ifdefined\xeCJKsetup#2\else\ifdefined\ltjsetparameter#2\else
  \ifdefined\CJKfamily\begin{CJK}{UTF8}{#3}#2\end{CJK}\else\dropdimchar{#1}{#2}\fi\fi\fi}"""

_SYMBOLS = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    '"': "''",
    "[": "{[}",
    "–": "--",
    "—": "---",
    "…": r"\dots{}",
    "’": "'",
    "“": "``",
    "”": "''",
}
_LETTERS = dict(zip("ßæÆœŒøØłŁı", ["ss", "ae", "AE", "oe", "OE", "o", "O", "l", "L", "i"], strict=True))
_MATH = {"<": "<", ">": ">", "|": "|", "*": "^*", "†": r"^\dagger", "±": r"\pm", "×": r"\times", "≤": r"\leq"}
_MATH |= {"≥": r"\geq", "↑": r"\uparrow", "↓": r"\downarrow", "→": r"\rightarrow", "µ": r"\mu", "ς": r"\varsigma"}
# The Greek alphabet, by TeX's names. A capital that looks like a Latin one has no command, and is that letter.
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho sigma tau upsilon phi chi psi omega"  # noqa: E501
_GREEK_CAPITALS = "A B Gamma Delta E Z H Theta I K Lambda M N Xi O Pi P Sigma T Upsilon Phi X Psi Omega"
for _letter, _name in zip(
    "αβγδεζηθικλμνξοπρστυφχψωΑΒΓΔΕΖΗΘΙΚΛΜΝΞΟΠΡΣΤΥΦΧΨΩ", f"{_GREEK} {_GREEK_CAPITALS}".split(), strict=True
):
    _MATH[_letter] = f"\\{_name}" if len(_name) > 1 else rf"\mathrm{{{_name}}}"
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327", "`'^~=u.\"rHvdc", strict=True)
)
_MATH_ACCENTS = {"\u0301": "acute", "\u0308": "ddot"}
_CJK_FONTS = {"HIRAGANA": "min", "KATAKANA": "min", "HANGUL": "mj"}  # CJKutf8's; Chinese has gbsn

# In points at \footnotesize, for the narrowest of the common two-column styles.
COLUMN_WIDTH, PAGE_WIDTH, CHARACTER_WIDTH, COLUMN_GAP = 215, 450, 4.4, 6
MOST_LINES = 42  # of one float, which cannot break across pages

WrappedRow = Sequence[Sequence[str]]  # the lines of each cell


def _character(character: str) -> str:
    if character in _SYMBOLS:
        return _SYMBOLS[character]
    if character in _LETTERS:
        return f"{{\\{_LETTERS[character]}}}"
    if character in _MATH:
        return f"${_MATH[character]}$"
    if character.isascii():
        return character if character.isprintable() else ""
    base, *accents = list(unicodedata.normalize("NFD", character))
    if len(accents) == 1 and base.isascii() and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{base}}}"
    if len(accents) == 1 and base in _MATH and accents[0] in _MATH_ACCENTS:
        return f"$\\{_MATH_ACCENTS[accents[0]]}{{{_MATH[base]}}}$"
    arguments = f"{{{ord(character):04X}}}{{{character}}}"
    script = unicodedata.name(character, "").partition(" ")[0]
    if script in ("CJK", "IDEOGRAPHIC", "FULLWIDTH", *_CJK_FONTS):
        return rf"\dropdimcjk{arguments}{{{_CJK_FONTS.get(script, 'gbsn')}}}"
    return rf"\dropdimchar{arguments}"


def _text(words: str) -> str:
    escaped = "".join(map(_character, unicodedata.normalize("NFC", " ".join(words.split()))))
    return re.sub(r"(?:^|(?<=[ }]))-(?=\d+\.\d\d)", "$-$", escaped.replace("--", "-{}-") if "--" in words else escaped)


def _lines(words: str, width: int) -> list[str]:
    """A method's name has no spaces, so it may also break before a +."""
    return [line.replace(" \0", "").replace("\0", "") for line in textwrap.wrap(words.replace("+", " \0+"), width)]


def _cell(lines: Sequence[str], side: str, is_bold: bool) -> str:
    texts = [rf"\textbf{{\boldmath {_text(line)}}}" if is_bold else _text(line) for line in lines]
    if len(texts) < 2:
        return "".join(texts)
    return rf"\begin{{tabular}}[t]{{@{{}}{side[0]}@{{}}}}" + r"\\".join(texts) + r"\end{tabular}"


def _length(line: str) -> int:
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in line)


def _column_widths(rows: Sequence[WrappedRow]) -> list[int]:
    """In characters."""
    return [max(_length(line) for cell in column for line in cell or [""]) for column in zip(*rows, strict=True)]


def _heading(words: str, width: int) -> list[str]:
    """Wrapped to the width of its column's cells. An arrow stays with its metric."""
    return textwrap.wrap(re.sub(r" (?=[↑↓])", "\N{NO-BREAK SPACE}", words), max(width, 8), break_long_words=False)


def _wrapped(table: Table, label_width: int) -> list[WrappedRow]:
    """The header, and then the rows."""
    rows = [
        [_lines(cell, label_width) if place < table.labels else [cell] for place, cell in enumerate(row)]
        for row in table.rows
    ]
    return [list(map(_heading, table.header, _column_widths(rows))), *rows]


def _width(rows: Sequence[WrappedRow]) -> float:
    """An estimate, in points."""
    widths = _column_widths(rows)
    return CHARACTER_WIDTH * sum(widths) + COLUMN_GAP * (len(widths) - 1)


def _row(table: Table, cells: Sequence[str], wrapped: WrappedRow) -> str:
    bold = [isinstance(cell, Bold) for cell in cells]
    return " & ".join(map(_cell, wrapped, table.alignment, bold)) + r" \\"


def _without_groups(table: Table) -> tuple[Table, list[str]]:
    """To save width, a column that only groups the rows becomes a line above each group. Also gives each row's."""
    groups = [row[0] for row in table.rows]
    if not table.is_grouped or len(set(groups)) > len(groups) / 2:
        return table, [""] * len(groups)
    return Table(table.title, table.header[1:], [row[1:] for row in table.rows], table.labels - 1, table.notes), groups


def _tabular(table: Table, header: str, rows: Sequence[tuple[str, str]]) -> list[str]:
    """Each of `rows` is a group's name and a line of LaTeX."""
    sides = "".join(side[0] for side in table.alignment)
    lines = [rf"\begin{{tabular}}{{@{{}}{sides}@{{}}}}", r"\toprule", header]
    for group, own in itertools.groupby(rows, key=lambda row: row[0]):
        lines.append(r"\midrule")
        if group:
            lines.append(rf"\multicolumn{{{len(sides)}}}{{@{{}}l@{{}}}}{{\textit{{{_text(group)}}}}} \\")
        lines += [line for _, line in own]
    return [*lines, r"\bottomrule", r"\end{tabular}"]


def _floats(whole: Table) -> list[str]:
    """In one column of the page where it fits, or else across both, with its labels wrapped as far as needed."""
    table, groups = _without_groups(whole)
    for label_width in (60, 40, 30, 24, 20, 16):
        wrapped = _wrapped(table, label_width)
        if _width(wrapped) <= PAGE_WIDTH:
            break
    width = max(_width(wrapped), CHARACTER_WIDTH * max(map(_length, groups)))
    kind = "table" if width <= COLUMN_WIDTH else "table*"
    size = "footnotesize" if width <= PAGE_WIDTH else "scriptsize"

    header, *lines = (_row(table, *pair) for pair in zip([table.header, *table.rows], wrapped, strict=True))
    rows = list(zip(groups, lines, strict=True))
    height = sum(max(map(len, row)) for row in wrapped[1:]) + 1.5 * len(set(groups))
    per_float = math.ceil(len(rows) / math.ceil(height / MOST_LINES))
    floats = []
    for first in range(0, len(rows), per_float):
        caption = f"{table.title}, continued." if first else " ".join([f"{table.title.rstrip('.')}.", *table.notes])
        tabular = "\n".join(_tabular(table, header, rows[first : first + per_float]))
        parts = [
            rf"\begin{{{kind}}}",
            rf"\caption{{{_text(caption)}}}",
            rf"\smallskip\centering\{size}\setlength{{\tabcolsep}}{{{COLUMN_GAP / 2:g}pt}}",
            rf"\dropdimfit{{{tabular}}}",
            rf"\end{{{kind}}}",
        ]
        floats.append("\n".join(parts))
    return floats


def document(tables: Sequence[Table]) -> str:
    """For a paper to \\input, or to copy from."""
    body = "\n\n".join(each for table in tables for each in _floats(table))
    needs_characters = r"\dropdimchar" in body or r"\dropdimcjk" in body
    return "\n".join([_PREAMBLE, *([_CHARACTER_MACRO] if needs_characters else []), "", body])
