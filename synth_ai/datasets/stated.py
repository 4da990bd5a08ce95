"""Where a reply states its answer: after a label such as `Answer:`, or after `the answer is`."""

import re
from typing import NamedTuple

_MOST_STATEMENTS = 12
_CONTEXT_CHARACTERS = 80
_NARROW = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)} | {0x3000: " "}

_WORD = (
    "answer|antwort|réponse|reponse|respuesta|resposta|risposta|antwoord|odpowiedź|odpověď|svar"
    "|cevap|yanıt|jawaban|jawapan|jibu|đáp án|ответ|відповідь|απάντηση|उत्तर|উত্তর|الإجابة|الجواب"
    "|پاسخ|תשובה|คำตอบ|答案|答え|正解|回答|解答|정답|답변|(?<!\\w)[답答]|(?<![\\w\\x20])ans"
)
_QUALITY = (
    "finale?|correcte|correcta|correta|corretta|certa|esatta|giusta|akhir(?:nya)?|yang benar"
    "|đúng|choice|option|letter|here|to (?:the|this|your) (?:question|problem)"
)
_VERB = (
    "is|would be|must be|should be|will be|ist|lautet|est|es|é|è|är|er|jest|adalah|ni|là|είναι"
    "|هي|هو"
)
_CHOSEN = "(?:correct|right|best|final) (?:option|choice|letter|statement)"
_STATEMENT = re.compile(
    rf"""
    (?:{_WORD.replace(" ", "[ ]")}|{_CHOSEN.replace(" ", "[ ]")}|正确选项)
    (?:[ ](?:{_QUALITY.replace(" ", "[ ]")}))?
    (?: (?P<label> [ *_"}}]{{0,6}}: | [*_]{{0,3}}[ ]{{0,3}}\r?\n )
      | [*_]{{0,3}} (?: ,?[ ](?:(?:therefore|then|thus),?[ ])?(?:{_VERB.replace(" ", "[ ]")})\b
                      | ['’]s\b | [ ]?(?:应该?)?[是为為选選は은는] | คือ | [ ][-–—](?=[ ]) )
        (?:,?[ ](?:therefore|thus|then|indeed|clearly|simply|actually|(?:most[ ])?likely)\b,?)?
        [*_]{{0,3}}[ ]?:? )
    | (?P<tag> <answer> ) | (?:故|所以|因此|应该?|^)[选選](?![项項择擇])
    """,
    re.VERBOSE | re.IGNORECASE,
)
_HEADING = re.compile(r"(?:\A|\n)[#*_ ]*(?:\w+ ){0,2}\Z")
_REJECTED = re.compile(r"(?:\b(?:incorrect|wrong|false|falsche|mauvaise)|错误的?)[ *_]*\Z", re.I)
_SUPPOSED = re.compile(
    r"\b(?:if|whether|unless|suppose|assum(?:e|ing)"
    r"|(?:might|may|could|many|some|people) (?:think|say|guess))"
    r"(?: (?:that|the|correct|right|final))* [*_]*\Z",
    re.IGNORECASE,
)
_UNREAL = re.compile(r"\b(?:if\b[^.!?\n]*\b(?:were|had)|otherwise)\b[^.!?\n]*\Z", re.IGNORECASE)
_SENTENCE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b(?:St|Mr|Ms|Dr|Mt))(?<!\bMrs)[.!?](?=[*_\"”)]*(?:\s|\Z))|[。\n]"
)


class Statement(NamedTuple):
    start: int
    rest: str  # All that follows it.
    is_label: bool


def narrowed(text: str) -> str:
    """The text with full-width letters, digits and signs as the usual ones."""
    return text if text.isascii() else text.translate(_NARROW)


def statements(text: str) -> list[Statement]:
    """The last few, the last one first. One that is only supposed, or called wrong, is none."""
    found: list[Statement] = []
    unreal: list[Statement] = []  # `If it were x, the answer would be y` yields to any other.
    for match in reversed(list(_STATEMENT.finditer(text))[-_MOST_STATEMENTS:]):
        before = text[max(match.start() - _CONTEXT_CHARACTERS, 0) : match.start()]
        is_heading = (match["label"] or "").endswith("\n")
        if _REJECTED.search(before) or _SUPPOSED.search(before):
            continue
        if is_heading and not _HEADING.search(before):
            continue
        rest = "\n" * is_heading + text[match.end() :]
        if match["tag"]:
            rest = rest.partition("</answer>")[0]
        kind = unreal if "would" in match[0] and _UNREAL.search(before) else found
        kind.append(Statement(match.start(), rest, bool(match["label"] or match["tag"])))
    return found or unreal


def first_sentence(text: str) -> str:
    return text[: end.start()] if (end := _SENTENCE_END.search(text)) else text
