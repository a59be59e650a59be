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
    r"|master|service|session|aws|wandb|openai|anthropic|comet|neptune|kaggle|hf"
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
)  # fmt: skip
_AFTER_AN_OPTION = re.compile(r" +(?=\\?[\"'])")
_BARE_VALUE = re.compile(
    r"(?P<link>\s?[=:]\s?| +)(?P<text>[^\s\"'&;,(){}\[\]\\$<]+)(?![^\s\"'&;,)\\])"
)
_TAKES_A_PAIR = re.compile(
    r"(?:setdefault|getenv|putenv|setenv|get|set|\w*header)\([\"']$|[(\[]\([\"']$"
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
_NAMES_A_DIGEST = re.compile(r"(?i)sha\d*\b|md5|hash|\brev|commit|digest|checksum|etag|uuid|run_id")
_REPOSITORY = re.compile(r"[A-Za-z][\w-]*/[A-Za-z\d]+[_-][\w-]*")
_PIECES = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_SPEAKABLE = re.compile(r"(?=.{3})[A-Z]?(?:[^\Waeiouy\d]{0,2}[aeiouy]{1,2})+[b-z]{0,3}")
_CONTINUATION = re.compile(r"\s*\+?\s*(?=[rRbBuUfF]{0,2}[\"'])")
_NEXT_ITEM = re.compile(r"\s*[+,]?\s*(?=[rRbBuUfF]{0,2}[\"'])")
_AUTHENTICATION_SCHEME = re.compile(r"\W*(?i:bearer|basic|token)?\W*")
SHORTEST_TOKEN = 6  # Anything shorter that is called a token is a piece of text.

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
        found = _literals_given_to(name, is_text) or _bare_value_of(name, is_text)
        size = sum(end - start for start, end in found)
        if size >= SHORTEST_TOKEN or name[0] != "token":
            spans += found
    return spans


def _literals_given_to(name: re.Match[str], is_text: bytearray) -> list[Span]:
    line = name.string
    link = _BEFORE_A_LITERAL.match(line, name.end())
    if link is None and name[0].startswith("--"):
        link = _AFTER_AN_OPTION.match(line, name.end())
    if link is None:
        return []
    before = line[max(name.start() - 20, 0) : name.start()]
    if link.lastgroup == "pair" and not ("-" in name[0] or _TAKES_A_PAIR.search(before)):
        return []
    # In `"password: " + x` the quote ends the literal that holds the name.
    is_inside = is_text[name.start()] and line[name.end()] not in "\"'\\"
    if is_inside and not is_text[link.end()]:
        return []
    joint = _NEXT_ITEM if link[0].rstrip().endswith(("[", "(")) else _CONTINUATION
    spans: list[Span] = []
    literal = _LITERAL.match(line, link.end() + (line[link.end()] == "\\"))
    while literal is not None:
        spans += _secret_parts(literal)
        more = None if is_inside else joint.match(line, literal.end())
        literal = more and _LITERAL.match(line, more.end())
    return spans


def _bare_value_of(name: re.Match[str], is_text: bytearray) -> list[Span]:
    """As in a command, a URL or a comment. The line may lie in the middle of a long literal."""
    line = name.string
    value = _BARE_VALUE.match(line, name.end())
    if value is None or _NOT_A_CREDENTIAL.fullmatch(value["text"]):
        return []
    link, text, is_option = value["link"], value["text"], name[0].startswith("--")
    if link.isspace():
        is_given = is_option
    elif is_text[name.start()]:
        is_word = text.rstrip(".:!?").replace("_", "").isalpha() and text[1:].islower()
        is_given = link == "=" or not is_word
    else:
        is_setting = link == ": " and value.span() == (len(name[0]), len(line))
        is_exported = line.endswith("export ", 0, name.start())
        is_given = is_option or is_exported or (is_setting and any(map(str.isdigit, text)))
    return [value.span("text")] if is_given else []


def _secret_parts(literal: re.Match[str]) -> list[Span]:
    """Its text, but for the fields of an f-string, which are code."""
    line, (start, end) = literal.string, literal.span("text")
    if _NOT_A_CREDENTIAL.fullmatch(literal["text"]):
        return []
    edges = [start, end]
    if "f" in (literal["prefix"] or "").lower():
        edges[1:1] = [edge for field in _FIELD.finditer(line, start, end) for edge in field.span()]
    pieces = list(pairwise(edges))[::2]
    return [piece for piece in pieces if not _AUTHENTICATION_SCHEME.fullmatch(line, *piece)]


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
            spans += _secret_parts(literal)
    return spans


def _random_runs(line: str, is_text: bytearray) -> list[Span]:
    """A line without code may be the middle of a literal, so its runs count too."""
    spans = [run.span() for run in _LONG_RUN.finditer(line) if _is_random(run[0])]
    spans += [
        run.span()
        for run in _HEX.finditer(line)
        if not (
            run[0].isdigit() or _NAMES_A_DIGEST.search(line, max(run.start() - 30, 0), run.start())
        )
    ]
    return [(start, end) for start, end in spans if is_text[start] or end - start >= 32]


def _is_random(run: str) -> bool:
    """Names are made of words, and random text changes between cases and digits all the time."""
    if _REPOSITORY.fullmatch(run) or _HEX.fullmatch(run):
        return False
    pieces = _PIECES.findall(run)
    size = sum(map(len, pieces))
    if run.lower() == run or run.upper() == run:
        return run.isalnum() and len(run) >= 24 and size < 5 * len(pieces)
    in_words = sum(
        len(piece) for piece in pieces if len(piece) < 16 and _SPEAKABLE.fullmatch(piece)
    )
    separators = len(run.rstrip("=")) - size
    return size < 3 * len(pieces) and 8 * separators < size and in_words < 0.36 * size
