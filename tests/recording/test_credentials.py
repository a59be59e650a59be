"""Credentials in quoted lines are masked, and ordinary lines are left alone."""

import random
import string
import time

import pytest

import stepprof
from stepprof.recording.credentials import LONGEST_LINE, mask_credentials
from tests.recording.writing import FakeRun

WEAK = "hunter2x"  # Only its place tells that this is a secret.
RANDOM = "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=40))
HEX = random.Random(1).randbytes(20).hex()

PLACES = """
token = "@@"
HF_TOKEN: str = '@@'
self.api_key = b"@@"
connect(host, password="@@", port=5)
Client(apiKey = r"@@")
password="@@",
"client_secret": "@@",
headers={"Authorization": "Bearer @@"})
headers={'X-Api-Key': '@@', 'Accept': kind}
request.add_header("Authorization", "@@")
post(url, headers=[("x-auth-token", "@@")])
os.environ["WANDB_API_KEY"] = "@@"
os.environ.setdefault("AWS_SECRET_ACCESS_KEY", "@@")
key = os.getenv("HF_TOKEN", "@@")
key = os.environ.get("HF_TOKEN") or "@@"
parser.add_argument("--token", type=str, default="@@")
run(["upload", "--token", "@@", path])
os.system("upload --token @@ model.pt")
os.system(f"upload --password=@@ {path}")
os.system("HF_TOKEN=@@ upload")
os.system("upload --token '@@'")
os.system("upload --token \\"@@\\"")
os.system("curl -u ann:@@ example.org")
os.system("curl -H 'Authorization: Bearer @@' example.org")
os.system("wandb login @@")
os.system("sshpass -p @@ scp a b")
export DB_PASSWORD=@@
--api-key @@ \\
password: @@
login("@@")
wandb.login(key="@@", relogin=True)
server.login(user, "@@")
get(url, auth=("ann", "@@"))
connect("postgres://ann:@@@db.example.org/runs")
load("s3://key:a/b+@@@bucket/shard")
load(f"https://{user}:@@@{host}/shard")
get("https://example.org/a?page=2&token=@@&b=1")
get(f"https://example.org/{name}?sig=@@")
post("https://hooks.slack.com/services/T0/B0/@@")
post(url, data='{"password": "@@"}')
secret = f"{prefix}@@"
secret = "ab" + "@@"
api_keys = ["first", "@@"]
assert password == "@@"
step()  # password: @@
step()  # it's token=@@
step()  # api_key = "@@"
secret = \"\"\"@@
"""
ORDINARY = """
tokenizer = AutoTokenizer.from_pretrained("meta-llama/Llama-3.1-8B-Instruct")
tokenizer = load(tokenizer="gpt2", pad_token="<pad>", eos_token="end", unk_token="[UNK]")
tokenizer.add_special_tokens({"mask_token": "masked"})
model = load("HuggingFaceTB/SmolLM3-3B", "Wav2Vec2BertForXVector")
best = sorted(runs, key="loss")
log(key="train/loss", cache_key="step", monitor="val_loss")
if token == "the":
next_token = logits.argmax(-1)  # the next token: greedy
token = os.environ["HF_TOKEN"]
token = os.environ.get("HF_TOKEN", "")
login(token=args.token)
print("password: " + hint, "and more")
print(f"token={token} tokens/s={rate:.1f}")
names = ["token", "position", "secret", "public"]
headers = {"Authorization": f"Bearer {token}"}
connect(f"postgres://{user}:{password}@{host}/runs")
get("http://localhost:8080/users/ann@example.org?page=2")
os.system("upload --token $HF_TOKEN --max-tokens 512")
torch.save(state, "/data/checkpoints/resnet50_2024-01-05T12-30-00/epoch_10.pt")
load("gpt2", revision="607a30d783dfa663caf39e06633721c8d4cfcd7e")
credentials = "/etc/keys/account.json"
weights = ResNet50_Weights.IMAGENET1K_V2
loss = hf_model(batch).loss + risk_adjusted_penalty_term
x = einsum("bhqd,bhkd->bhqk", q, k)
"""


@pytest.mark.parametrize("place", PLACES.strip().splitlines())
def test_a_value_in_a_credential_s_place_is_masked(place):
    line = place.replace("@@", WEAK, 1)
    masked = mask_credentials(line)
    assert WEAK not in masked and masked.startswith(line[:4])
    assert mask_credentials(masked) == masked


@pytest.mark.parametrize("place", ['upload("@@")', "upload()  # @@", 'f"{a} @@"', '"@@",', "@@"])
def test_a_credential_s_shape_is_masked_anywhere(place):
    starts = ["hf_", "ghp_", "github_pat_", "glpat-", "xoxb-", "sk-", "sk-ant-", "AKIA", "AIza"]
    for secret in [*(start + "MADEUP7" * 3 for start in starts), RANDOM, HEX]:
        assert mask_credentials(place.replace("@@", secret)) == place.replace("@@", "***")


def test_nearly_every_random_literal_is_masked():
    chance = random.Random(0)
    for letters in (string.ascii_letters + string.digits, string.ascii_lowercase + string.digits):
        lines = [f'use("{"".join(chance.choices(letters, k=40))}")' for _ in range(300)]
        assert sum(mask_credentials(line) == 'use("***")' for line in lines) >= 285


@pytest.mark.parametrize("line", ORDINARY.strip().splitlines())
def test_an_ordinary_line_is_untouched(line):
    assert mask_credentials(line) == line


def test_no_line_takes_long():
    began = time.process_time()
    for piece in ("a", "aB1", "token ", "token='", '"', "\\", "://a:", "{", " ", "curl ", "login("):
        for start in ("", 'token="', "# token="):
            assert len(mask_credentials(start + piece * 1_000_000)) < 2 * LONGEST_LINE
    assert time.process_time() - began < 2


def test_the_report_of_an_unmasked_recording_is_masked(tmp_path):
    run = FakeRun(tmp_path)
    work = run.stack(("train.py", 10, "main"))
    stall = run.stack(("train.py", 20, "main", f'upload(token="{WEAK}")'))
    for step in range(50):
        run.step((work, 0.03), *[(stall, 1.0)] * (step % 10 == 9))
    assert 'upload(token="***")' in repr(stepprof.analyze(run.finish()))


def test_a_quoted_line_of_a_log_is_masked(tmp_path):
    lines = [f"iter {step}: time {35 + 900 * (step == 20)}.0ms\n" for step in range(40)]
    lines.insert(20, f"saving checkpoint to s3://key:{WEAK}@bucket\n")
    (tmp_path / "log").write_text("".join(lines))
    (event,) = stepprof.analyze(tmp_path / "log").timeline.events
    assert event.detail == "saving checkpoint to s3://***@bucket"
