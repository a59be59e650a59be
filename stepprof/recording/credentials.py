"""Masks what looks like a credential in one line of source.

The line may be any part of a statement, so it is scanned and not parsed. Capture calls this, so it
uses the standard library alone, and each pattern takes time in proportion to the line.
"""

import re
from itertools import pairwise

MASK = "***"
LONGEST_LINE = 2000  # No output quotes a tenth of this, and a generated line may be megabytes.

_SHAPES = re.compile(
    r"(?<![A-Za-z0-9])(?:"
    r"(?:hf|api_org)_(?=[a-z]{0,40}[A-Z0-9]|[a-z]{30})[A-Za-z0-9]{12,}"
    r"|(?:gh[pousr]|gsk|r8|npm|whsec|[sr]k_live|[sr]k_test)_[A-Za-z0-9]{16,}"
    r"|(?:github_pat|wandb_v1|lsv2_pt|lsv2_sk|dop_v1|dckr_pat)_\w{16,}"
    r"|(?:glpat|xox[abeprs]|xapp|nvapi|pypi(?=-AgE))-[\w-]{10,}"
    r"|sk-(?=[a-z_-]{0,40}[A-Z0-9]|[a-z]{20})[\w-]{16,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{12,}|AIza[\w-]{20,}|ya29\.[\w.-]{16,}|dapi[0-9a-f]{32}"
    r"|eyJ[\w-]{12,}(?:\.[\w-]*){0,2}"
    r")"
)
# Each of these keeps its first group, and what follows that is the credential.
_AFTER_A_LEAD = [
    re.compile(pattern)
    for pattern in (
        r"(PRIVATE KEY-----)[^\"']+",
        r"(://)(?!\{[^{}]{0,80}\}@|[^\s/:@\"']{0,200}:\{[^{}]{0,80}\}@)"
        r"(?:[^\s/:\"']{0,200}:(?!\d{1,5}/)[^\s\"']{1,200}|[\w-]{20,200})(?=@[\w{\[])",
        r"(hooks\.slack\.com/\w{1,20}/|discord(?:app)?\.com/api/webhooks/|/webhookb2/"
        r"|api\.telegram\.org/bot|hc-ping\.com/)[\w:@/-]{8,}",
        r"((?i:[?&](?:key|sig|code|[\w-]{0,20}signature|x-amz-credential))=)[\w%+/=.~-]{6,}",
        r"(\b(?i:bearer) +|\b(?:Basic|Token) +(?=[A-Za-z][a-z]{0,40}[A-Z0-9=]))"
        r"(?!(?i:token|auth))[\w+/=.~-]{6,}",
        r"(\b(?:curl|wget)\b[^|;]{0,200}?[ \"'](?:-u|--user)[ =\"',]{1,4}[^\s:\"']{1,80}:)"
        r"[^\s\"'{$]+",
        r"(\b(?:sshpass|mysql\w{0,8}|(?:docker|podman)[ \"',]{1,4}login)\b[^|;]{0,200}?[ \"']-p"
        r"[ \"',]{0,4})[^\s\"'{$,]+",
        r"(\b(?:wandb|swanlab)(?: |[\"'], ?[\"'])login(?:(?: |[\"'], ?[\"'])--relogin)?"
        r"(?: |[\"'], ?[\"']))\w[\w-]{5,}",
    )
]

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_ENDING = re.compile(
    r"(?:password|passwd|passphrase|secret|apikey|accesskey|secretkey|accesstoken|authtoken"
    r"|authorization|credential|cookie|webhook)s?$|^(?:pass|pwd|pw|auth|pat|dsn)$"
)
_KINDS_OF_SECRET_KEY = re.compile(
    r"api|access|secret|private|auth|account|app|client|license|signing|encryption|subscription"
    r"|master|service|session|storage|aws|wandb|openai|anthropic|comet|neptune|kaggle|hf"
)
# In training code a token is more often a piece of text.
_KINDS_OF_TEXT_TOKEN = re.compile(
    r"pad|padding|[be]o[a-z]{1,2}|unk|unknown|sep|cls|mask|special|start|end|stop|begin|image|img"
    r"|video|audio|vision|prefix|suffix|middle|blank|delimiter|next|last|first|prev|new|per|lang"
    r"|word|oov|sos|sentinel|placeholder|text|line|space|query|fill|class|global|control|task|to"
)
_AFTERTHOUGHTS = frozenset({"id", "value", "str", "string", "b", "hex", "header", "prod", "dev"})

_LITERAL = re.compile(
    r"(?:(?<!\w)(?P<prefix>[rRbBuUfF]{1,2})|(?<!\w)|(?=\"))(?P<quote>\"\"\"|'''|\"|')"
    r"(?P<text>(?:\\.?|(?!(?P=quote))[^\\])*)(?P=quote)?"
)
_NAME = re.compile(r"(?<![\w-])-{0,2}[A-Za-z_][\w-]*")
_OPENING = r"[\s(\[]{0,40}(?:(?:str|SecretStr|Secret)\()?(?=[rRbBuUfF]{0,2}\\?[\"'])"
_BEFORE_A_LITERAL = re.compile(
    r"(?:\\?[\"']\]?\)?|\))?\s{0,40}(?::\s?[\w.\[\] |]{1,40}?\s?=|[:=!+]?=|:|or\b)" + _OPENING
    # A pair in a call or a list, as in `setdefault("NAME", "x")` and `["--name", "x"]`.
    + r"|(?P<pair>[\"'],\s{0,4}(?:[^()]{0,80}?\bdefault\s?=\s?)?)(?=[rRbBuUfF]{0,2}[\"'])"
    + r"|(?P<call>\()(?=[rRbBuUfF]{0,2}[\"'])"
)  # fmt: skip
_BARE_VALUE = re.compile(
    r"(?P<link>\s?[=:]\s?| +)(?P<text>[^\s\"'&;,(){}\[\]\\$<]+)(?![^\s\"'&;,)\\])"
)
_TAKES_A_PAIR = re.compile(
    r"(?:setdefault|getenv|putenv|setenv|get|set|\w*header)\([\"']$|\(\([\"']$"
)
_LOGIN = re.compile(
    r"(?i)(?:login|authenticate|(?:basic|digest)_?auth|(?:save|set)_token)\(|\bauth\s?=\s?\("
)
_NOT_A_CREDENTIAL = re.compile(
    r"[\W_]*|<.*>|\[.*\]|\$?\{[^{}]*\}|\$\w+|%\(?\w*\)?s|--?[a-z][a-z_-]*|(?i:none|true|false|null)"
    r"|(?:~|\.{0,2})/[a-z_.][a-z\d_./-]*|[\w./-]+\.(?:json|txt|pem|ya?ml|key)"
)
_FIELD = re.compile(r"(\{[^{}]*\})")
_LONG_RUN = re.compile(r"(?<![A-Za-z0-9+/_-])[A-Za-z0-9+/_-]{20,}={0,2}")
_HEX = re.compile(r"(?<![A-Za-z0-9/])[0-9a-f]{32,}(?![A-Za-z0-9/])")
_NAMES_A_DIGEST = re.compile(r"(?i)sha|md5|hash|rev|commit|digest|checksum|etag|uuid|_id\b")
_PIECES = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")

Span = tuple[int, int]


def mask_credentials(line: str) -> str:
    line = _SHAPES.sub(MASK, line[:LONGEST_LINE])
    for pattern in _AFTER_A_LEAD:
        line = pattern.sub(rf"\1{MASK}", line)
    texts = _texts(line)
    spans = [*_named_values(line, texts), *_login_arguments(line), *_random_runs(line, texts)]
    parts, kept_from = [], 0
    for start, end in sorted(spans):
        if start >= kept_from:
            parts += [line[kept_from:start], MASK]
        kept_from = max(kept_from, end)
    return "".join([*parts, line[kept_from:]])


def _texts(line: str) -> bytearray:
    """For each character, whether it is in a literal or a comment, and so is no code."""
    is_text, at = bytearray(len(line)), 0
    for literal in _LITERAL.finditer(line):
        if "#" in line[at : literal.start()]:
            break
        start, end = literal.span("text")
        is_text[start:end], at = b"\1" * (end - start), literal.end()
    if (comment := line.find("#", at)) >= 0:
        is_text[comment:] = b"\1" * (len(line) - comment)
    return is_text


def _is_secret_name(name: str) -> bool:
    words = [word.lower() for word in _WORDS.findall(name)]
    if len(words) > 1 and words[-1] in _AFTERTHOUGHTS and words[-2:] != ["token", "id"]:
        words.pop()
    if not words:
        return False
    last, before = words[-1], words[-2] if len(words) > 1 else ""
    if last == "token":
        return not _KINDS_OF_TEXT_TOKEN.fullmatch(before)
    if last in ("key", "keys"):
        return _KINDS_OF_SECRET_KEY.fullmatch(before) is not None
    if last == "pass" and before in ("forward", "backward", "first", "second", "graph", "custom"):
        return False
    return _SECRET_ENDING.search(last) is not None


def _named_values(line: str, is_text: bytearray) -> list[Span]:
    spans: list[Span] = []
    for name in _NAME.finditer(line):
        if (spans and name.start() < spans[-1][1]) or not _is_secret_name(name[0]):
            continue
        is_option = name[0].startswith("--")
        if link := _BEFORE_A_LITERAL.match(line, name.end()):
            before = line[max(name.start() - 20, 0) : name.start()]
            is_pair = is_option or _TAKES_A_PAIR.search(before)
            # In `"password: " + x` the quote ends the literal that holds the name.
            closes = is_text[name.start()] and line[name.end()] not in "\"'\\"
            closes = closes and not is_text[link.end()] and line[link.end()] in "\"'"
            if not (link["call"] or closes or (link["pair"] and not is_pair)):
                spans += _literal_at(line, link.end())
                continue
        if is_text[name.start()] and (value := _BARE_VALUE.match(line, name.end())):
            is_spaced = value["link"].isspace()
            is_plain = value["link"] == "=" or (is_spaced and is_option)
            is_word = value["text"].rstrip(".:!?").replace("_", "").isalpha() and (
                value["text"][1:].islower()
            )
            is_given = is_plain or not (is_spaced or is_word)
            if is_given and not _NOT_A_CREDENTIAL.fullmatch(value["text"]):
                spans.append(value.span("text"))
    return spans


def _literal_at(line: str, at: int) -> list[Span]:
    """Its text, but for the fields of an f-string, which are code."""
    literal = _LITERAL.match(line, at + (line[at] == "\\"))
    if literal is None or _NOT_A_CREDENTIAL.fullmatch(literal["text"]):
        return []
    start, end = literal.span("text")
    if "f" not in (literal["prefix"] or "").lower():
        return [(start, end)]
    edges = [start, *(e for field in _FIELD.finditer(line, start, end) for e in field.span()), end]
    pieces = list(pairwise(edges))[::2]
    is_scheme = re.compile(r"\W*(?i:bearer|basic|token)?\W*").fullmatch
    return [(first, last) for first, last in pieces if not is_scheme(line[first:last])]


def _login_arguments(line: str) -> list[Span]:
    """Those that have no name, and the one called `key`."""
    call = _LOGIN.search(line)
    if call is None:
        return []
    spans, at, depth = [], call.end(), 0
    for literal in _LITERAL.finditer(line, at):
        code, at = line[at : literal.start()], literal.end()
        depth += sum(map(code.count, "([")) - sum(map(code.count, ")]"))
        if depth < 0:
            break
        code = code.replace(" ", "")
        if depth == 0 and (not code.endswith("=") or code.endswith("key=")):
            spans += _literal_at(line, literal.start())
    return spans


def _random_runs(line: str, is_text: bytearray) -> list[Span]:
    """A line without code may be the middle of a literal, so its runs count too."""
    spans = [run.span() for run in _LONG_RUN.finditer(line) if _is_random(run[0])]
    if not _NAMES_A_DIGEST.search(line):
        spans += [run.span() for run in _HEX.finditer(line) if not run[0].isdigit()]
    return [(start, end) for start, end in spans if is_text[start] or end - start >= 32]


def _is_random(run: str) -> bool:
    """Names are made of words, and random text changes between cases and digits all the time."""
    pieces = _PIECES.findall(run)
    letters = sum(map(len, pieces))
    separators = len(run.rstrip("=")) - letters
    in_words = sum(len(piece) for piece in pieces if len(piece) >= 5 and piece[1:].islower())
    is_mixed = run.lower() != run != run.upper()
    return is_mixed and letters < 2.8 * len(pieces) and separators * 9 < letters > 3 * in_words
