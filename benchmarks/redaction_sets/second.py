"""Credentials and look-alikes as an agent meets them, written without sight of the rule.

Every credential is built from the seed, and opens nothing.
"""

import base64
import json
import random
import string
import textwrap
import uuid
from collections.abc import Callable, Iterator
from urllib.parse import quote

ALNUM = string.ascii_letters + string.digits
URLSAFE = ALNUM + "-_"
HEX = "0123456789abcdef"
UPPER = string.ascii_uppercase + string.digits
LOWER = string.ascii_lowercase + string.digits
BASE32 = string.ascii_uppercase + "234567"
WORDS = ["Harbor", "Walnut", "Falcon", "Winter", "Copper", "Meadow", "Rocket", "Violet"]


def draw(rng: random.Random, alphabet: str, length: int) -> str:
    return "".join(rng.choices(alphabet, k=length))


def encoded(rng: random.Random, size: int) -> str:
    return base64.b64encode(rng.randbytes(size)).decode()


def guid(rng: random.Random) -> str:
    return str(uuid.UUID(bytes=rng.randbytes(16), version=4))


def jwt(rng: random.Random) -> str:
    claims = {"sub": guid(rng), "exp": rng.randrange(10**9, 2 * 10**9)}
    parts = [b'{"alg":"HS256","typ":"JWT"}', json.dumps(claims).encode(), rng.randbytes(32)]
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def shaped(rng: random.Random) -> dict[str, str]:
    """Return tokens that their shape gives away, by the name that they are kept under."""

    def mixed(length: int) -> str:
        return draw(rng, ALNUM, length)

    def safe(length: int) -> str:
        return draw(rng, URLSAFE, length - 1) + mixed(1)

    def hexed(length: int) -> str:
        return draw(rng, HEX, length)

    def digits(length: int) -> str:
        return draw(rng, string.digits, length)

    return {
        "openai api key": f"sk-proj-{safe(156)}",
        "openai admin key": f"sk-admin-{safe(124)}",
        "anthropic api key": f"sk-ant-api03-{safe(93)}AA",
        "claude oauth token": f"sk-ant-oat01-{safe(93)}AA",
        "openrouter api key": f"sk-or-v1-{hexed(64)}",
        "groq api key": f"gsk_{mixed(52)}",
        "xai api key": f"xai-{mixed(80)}",
        "perplexity api key": f"pplx-{mixed(48)}",
        "replicate api token": f"r8_{mixed(37)}",
        "hf token": f"hf_{draw(rng, string.ascii_letters, 34)}",
        "nvidia api key": f"nvapi-{safe(64)}",
        "tavily api key": f"tvly-dev-{mixed(32)}",
        "langsmith api key": f"lsv2_pt_{hexed(32)}_{hexed(10)}",
        "langfuse secret key": f"sk-lf-{guid(rng)}",
        "pinecone api key": f"pcsk_{mixed(6)}_{mixed(63)}",
        "google api key": f"AIza{safe(35)}",
        "google access token": f"ya29.a0{safe(160)}",
        "google client secret": f"GOCSPX-{safe(28)}",
        "github token": f"ghp_{mixed(36)}",
        "github app token": f"ghs_{mixed(36)}",
        "github pat": f"github_pat_{mixed(22)}_{mixed(59)}",
        "gitlab token": f"glpat-{safe(20)}",
        "gitlab runner token": f"glrt-{safe(20)}",
        "slack bot token": f"xoxb-{digits(12)}-{digits(13)}-{mixed(24)}",
        "slack app token": f"xapp-1-A{draw(rng, UPPER, 10)}-{digits(13)}-{hexed(64)}",
        "stripe secret key": f"sk_live_{mixed(99)}",
        "stripe restricted key": f"rk_live_{mixed(99)}",
        "stripe webhook secret": f"whsec_{mixed(32)}",
        "sendgrid api key": f"SG.{safe(22)}.{safe(43)}",
        "npm token": f"npm_{mixed(36)}",
        "pypi token": f"pypi-AgEIcHlwaS5vcmc{safe(150)}",
        "rubygems api key": f"rubygems_{hexed(48)}",
        "docker token": f"dckr_pat_{safe(27)}",
        "digitalocean token": f"dop_v1_{hexed(64)}",
        "shopify access token": f"shpat_{hexed(32)}",
        "databricks token": f"dapi{hexed(32)}",
        "vault token": f"hvs.{safe(95)}",
        "doppler token": f"dp.st.prd.{mixed(43)}",
        "linear api key": f"lin_api_{mixed(40)}",
        "notion token": f"ntn_{digits(11)}{mixed(35)}",
        "grafana token": f"glsa_{mixed(32)}_{hexed(8)}",
        "postman api key": f"PMAK-{hexed(24)}-{hexed(34)}",
        "supabase access token": f"sbp_{hexed(40)}",
        "planetscale token": f"pscale_tkn_{safe(43)}",
        "atlassian api token": f"ATATT3xFfGF0{safe(171)}={hexed(8).upper()}",
        "sentry auth token": f"sntryu_{hexed(64)}",
        "tailscale auth key": f"tskey-auth-{mixed(12)}CNTRL-{mixed(33)}",
        "telegram bot token": f"{digits(10)}:AA{safe(33)}",
        "pulumi access token": f"pul-{hexed(40)}",
        "age secret key": "AGE-SECRET-KEY-1" + draw(rng, "QPZRY9X8GF2TVDW0S3JN54KHCE6MUA7L", 58),
        "session jwt": jwt(rng),
    }


def named(rng: random.Random) -> dict[str, str]:
    """Return credentials that only their name gives away."""
    word = rng.choice(WORDS)
    return {
        "aws secret access key": encoded(rng, 30),
        "aws session token": encoded(rng, 220),
        "azure openai key": draw(rng, HEX, 32),
        "azure client secret": f"{draw(rng, ALNUM, 3)}8Q~{draw(rng, URLSAFE + '.~', 33)}a",
        "storage account key": encoded(rng, 64),
        "mistral api key": draw(rng, ALNUM, 32),
        "twilio auth token": draw(rng, HEX, 32),
        "heroku api key": guid(rng),
        "cloudflare api token": draw(rng, URLSAFE, 40),
        "datadog app key": draw(rng, HEX, 40),
        "rails master key": draw(rng, HEX, 32),
        "secret key base": draw(rng, HEX, 128),
        "django secret key": draw(rng, LOWER, 2) + draw(rng, LOWER + "!@%^*-_+", 47) + "k",
        "encryption key": base64.urlsafe_b64encode(rng.randbytes(32)).decode(),
        "jwt signing key": encoded(rng, 48),
        "totp secret": draw(rng, BASE32, 32),
        "refresh token": draw(rng, URLSAFE, 64),
        "consumer secret": draw(rng, ALNUM, 50),
        "wallet private key": "0x" + draw(rng, HEX, 64),
        "db password": f"{word}{rng.randrange(1990, 2030)}!",
        "smtp pass": draw(rng, ALNUM, 16),
        "mysql pwd": f"{word.lower()}_{draw(rng, LOWER, 6)}7",
        "admin passwd": f"{draw(rng, ALNUM, 5)}@{draw(rng, ALNUM, 4)}%{draw(rng, ALNUM, 4)}",
        "keystore passphrase": "-".join(rng.sample(WORDS, 3)) + str(rng.randrange(10, 99)),
        "redis password": draw(rng, string.ascii_lowercase, 16),
    }


# N is SCREAMING_CASE, s snake_case, k kebab-case, c camelCase, P PascalCase, H a header,
# d dotted, w plain words, and v the value.
SYNTAXES = {
    "env": "DEBUG=false\n{N}={v}\nPORT=8080\n",
    "env with CRLF and a comment": "{N}={v} # rotated in May\r\nPORT=8080\r\n",
    "export": "export {N}='{v}'\n",
    "grep -rn": "deploy/.env.prod:14:{N}={v}\n",
    "shell trace": "+ {N}={v} ./deploy.sh --yes\n",
    "shell default": ': "${{{N}:={v}}}"\n',
    "fish": "set -gx {N} '{v}'\n",
    "PowerShell": '$env:{N} = "{v}"\r\n',
    "Dockerfile": "FROM python:3.12\nENV {N} {v}\n",
    "Makefile": "{N} ?= {v}\n",
    "systemd": '[Service]\nEnvironment="{N}={v}"\n',
    "compose": "    environment:\n      - {N}={v}\n      - TZ=UTC\n",
    "YAML": "production:\n  {s}: {v}\n  pool: 5\n",
    "YAML block": "  {c}: >-\n    {v}\n  replicas: 2\n",
    "Kubernetes env": '        - name: {N}\n          value: "{v}"\n',
    "TOML": '[service]\n{k} = "{v}"\n',
    "INI": "[default]\n{s} = {v}\nregion = eu-west-1\n",
    "properties": "app.{d}={v}\n",
    "HCL": 'variable "{s}" {{\n  default = "{v}"\n}}\n',
    "JSON": '{{"region": "eu", "{c}": "{v}"}}',
    "JSON with line numbers": '     3\t  "{s}": "{v}",\n     4\t  "retries": 2\n',
    "JSON in a log": 'INFO body="{{\\"{s}\\":\\"{v}\\"}}" status=200\n',
    "JSON name and value": '[{{"name": "{N}", "value": "{v}"}}]',
    "XML element": "<server>\n  <{c}>{v}</{c}>\n</server>\n",
    "XML attributes": '<add key="{P}" value="{v}" />\n',
    "plist": "<key>{P}</key>\n<string>{v}</string>\n",
    "Python": '{N}: str = "{v}"\n',
    "Python environ": 'os.environ["{N}"] = "{v}"\n',
    "Python default": 'value = os.getenv("{N}", "{v}")\n',
    "JavaScript": "const {c} = process.env.{N} || '{v}';\n",
    "Go": '\t{c} := "{v}"\n',
    "Rust": 'const {N}: &str = "{v}";\n',
    "Java setter": 'config.set{P}("{v}");\n',
    "C": '#define {N} "{v}"\n',
    "PHP": "define('{N}', '{v}');\n",
    "Ruby": '{{ :{s} => "{v}" }}\n',
    "repr": "Settings(debug=False, {s}='{v}', workers=4)",
    "repr of pairs": "[(b'accept', b'*/*'), (b'x-{k}', b'{v}')]",
    "flag": "app 4121 0.3 /usr/bin/worker --{k} {v} --verbose\n",
    "flag with equals": "java -D{d}={v} -jar app.jar\n",
    "argument list": '"args": ["serve", "--{k}", "{v}"]',
    "HTTP trace": "> GET /v1/items HTTP/1.1\r\n> X-{H}: {v}\r\n> Accept: */*\r\n",
    "logfmt": "level=info msg=connected {s}={v} took=12ms\n",
    "coloured log": "\x1b[36m{s}\x1b[0m=\x1b[35m{v}\x1b[0m\n",
    "Markdown table": "| Setting | Value |\n|---|---|\n| `{N}` | `{v}` |\n",
    "Markdown list": "- **{w}:** `{v}`\n",
    "aligned table": "NAME                      VALUE\n{N}      {v}\n",
    "CSV": "service,{s},owner\nbilling,{v},ops\n",
    "SQL result": " id | {s} \n----+------\n  1 | {v}\n(1 row)\n",
    "diff": "@@ -1,2 +1,2 @@\n-{N}=\n+{N}={v}\n",
    "prose": "The {w} is {v} and it expires on Friday.",
}
UNNAMED = ["{v}\n", "I found `{v}` in the file.", "401 Unauthorized: {v} was revoked"]


def written(template: str, name: str, value: str) -> str:
    words = name.split()
    pascal = "".join(map(str.title, words))
    return template.format(
        N="_".join(words).upper(),
        s="_".join(words),
        k="-".join(words),
        c=words[0] + pascal[len(words[0]) :],
        P=pascal,
        H="-".join(words).title(),
        d=".".join(words),
        w=name,
        v=value,
    )


def placed(rng: random.Random) -> Iterator[tuple[str, str, str]]:
    """Yield credentials that their place gives away."""

    def password() -> str:
        return f"{rng.choice(WORDS)}{draw(rng, ALNUM, 6)}4"

    def token() -> str:
        return draw(rng, ALNUM, 32)

    def login() -> str:
        return base64.b64encode(f"deploy:{password()}".encode()).decode()

    def escaped() -> str:
        return quote(encoded(rng, 32), safe="")

    places: list[tuple[str, str, Callable[[], str]]] = [
        ("Postgres URL", "postgresql+asyncpg://app:{}@db.internal:5432/shop", password),
        ("Redis URL", "rediss://:{}@cache.internal:6380/0", password),
        ("MongoDB URL", "mongodb+srv://app:{}@cluster0.example.net/?w=majority", password),
        ("git remote", "origin\thttps://{}@git.example.com/shop.git (fetch)", token),
        ("JDBC", "jdbc:sqlserver://db:1433;user=sa;password={};encrypt=true", password),
        ("Oracle JDBC", "jdbc:oracle:thin:scott/{}@db.internal:1521/orcl", password),
        ("Go DSN", "app:{}@tcp(db.internal:3306)/shop?parseTime=true", password),
        ("ODBC", "Driver=SQLite;Server=db;Uid=app;Pwd={};", password),
        ("libpq", "host=db user=app password={} sslmode=require", password),
        ("service bus", "Endpoint=sb://bus.example.net/;SharedAccessKey={}", token),
        ("SAS", "https://files.example.net/a.pdf?sv=2024-11-04&sp=r&sig={}", escaped),
        ("presigned URL", "https://s3.example.com/a?X-Amz-Expires=60&X-Amz-Signature={}", token),
        ("query", "GET /v1/geocode?q=Oslo&key={} HTTP/1.1", token),
        ("fragment", "https://app.example.com/cb#access_token={}&expires_in=60", token),
        ("form", "grant_type=password&username=ann&password={}&scope=read", password),
        ("Slack hook", "https://hooks.slack.com/services/T024BE7LD/B05QX2K9ZRA/{}", token),
        ("Discord hook", "https://discord.com/api/webhooks/112233445566778899/{0}{0}", token),
        ("bearer", "curl -H 'Authorization: Bearer {}' https://api.example.com", token),
        ("token scheme", "headers={{'Authorization': 'Token {}'}}", token),
        ("basic", "Proxy-Authorization: Basic {}\r\n", login),
        ("cookie", "< Set-Cookie: sessionid={}; HttpOnly; Path=/\r\n", token),
        ("curl -u", "curl -u admin:{} https://ci.example.com/job", password),
        ("mysql -p", "mysql -h db -u root -p{} shop", password),
        ("docker login", "docker login -u ci -p {} registry.example.com", password),
        ("docker config", '{{"auths": {{"registry.example.com": {{"auth": "{}"}}}}}}', login),
        ("netrc", "machine api.example.com login ann password {}\n", password),
        ("npmrc", "//packages.example.com/:_authToken={}\n", token),
        ("redis.conf", "bind 127.0.0.1\nrequirepass {}\n", password),
        ("CREATE USER", "CREATE USER app WITH PASSWORD '{}';", password),
        ("IDENTIFIED BY", "ALTER USER 'app'@'%' IDENTIFIED BY '{}';", password),
        ("auth pair", 'requests.get(url, auth=("ann", "{}"))', password),
        ("kubeconfig", "  user:\n    client-key-data: {}\n", lambda: encoded(rng, 300)),
        ("plain password", '{{"user": "ann", "password": "{}"}}', lambda: rng.choice(WORDS)),
    ]
    for label, template, make in places:
        secret = make()
        yield label, template.format(secret), secret
    for kind in ["", "RSA ", "EC ", "OPENSSH ", "ENCRYPTED "]:
        body = textwrap.wrap(encoded(rng, 400), 64)
        lines = [f"-----BEGIN {kind}PRIVATE KEY-----", *body, f"-----END {kind}PRIVATE KEY-----"]
        layouts = {
            "file": "\n".join(lines),
            "JSON": json.dumps({"pem": "\n".join(lines)}),
            "numbered": "".join(f"{number:6}\t{line}\n" for number, line in enumerate(lines, 1)),
            "diff": "".join(f"+{line}\n" for line in lines),
            "cut short": "\n".join(lines[:5]),
            "source": " +\n".join(f'    "{line}\\n"' for line in lines),
        }
        for layout, text in layouts.items():
            yield f"{kind}private key / {layout}", text, body[2]


def secrets(rng: random.Random) -> Iterator[tuple[str, str, str]]:
    for syntax, template in SYNTAXES.items():
        # A shape is found wherever it stands, so a sample is enough not to flatter the score.
        sample = rng.sample(sorted(shaped(rng).items()), 8)
        for name, value in [*sample, *named(rng).items()]:
            yield f"{name} / {syntax}", written(template, name, value), value
    for template in UNNAMED:
        for name, value in shaped(rng).items():
            yield f"{name} / no name", template.format(v=value), value
    yield from placed(rng)


LOOK_ALIKES = r"""
{"authorization": "declined"}
{"authorization": "pre-approved", "amount": 120}
{"prior_authorization": "PA-2026-004417"}
{"token": "USDC", "chain": "base"}
{"token": "ization", "logprob": -0.31}
{"eos_token": "<|endoftext|>", "pad_token": "[PAD]"}
{"bos_token": "<|begin_of_text|>"}
{"secret": false, "credentials": "same-origin"}
{"credentials": "MD, PhD"}
{"credential": "AWS-Certified-2024"}
{"password": "Must be at least 12 characters long."}
{"password": null}
{"password": ""}
{"password": {"type": "string", "minLength": 8}}
{"password_changed_at": "2026-03-01T10:22:31Z"}
{"password_policy": "nist-800-63b"}
{"token_type": "Bearer", "expires_in": 3599}
{"token_endpoint": "https://login.example.com/oauth2/v2.0/token"}
{"auth": "oauth2"}
{"key": "PROJ-1432"}
{"Key": "exports/2026/03/report_v2.csv"}
{"secret": "projects/4417/secrets/db-password/versions/3"}
{"pass": "2026-Q1-review"}
{"signature": "def f(x: int) -> str"}
{"cookie": "chocolate-chip"}
{"session": "2026-spring"}
"jsonwebtoken": "^9.0.2",
"js-tokens": "4.0.0",
"registry-auth-token": "5.0.2-beta.1",
"@aws-sdk/client-secrets-manager": "3.609.0",
OPENAI_API_KEY=your-api-key-here
OPENAI_API_KEY=sk-...
OPENAI_API_KEY=sk-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx
ANTHROPIC_API_KEY=<YOUR_KEY>
GITHUB_TOKEN=ghp_XXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXX
SLACK_BOT_TOKEN=xoxb-your-bot-token
API_KEY=REPLACE_WITH_YOUR_KEY
DB_PASSWORD=${DB_PASSWORD}
DB_PASSWORD=$POSTGRES_PASSWORD
DB_PASSWORD=$(cat /run/secrets/db)
DB_PASSWORD=********
DB_PASSWORD_FILE=/run/secrets/db_password
set PASSWORD=%DB_PASSWORD%
PWD=/home/ann/src/shop2
OLDPWD=/var/lib/app-v2
SSH_AUTH_SOCK=/tmp/ssh-Xk29fLq0/agent.4121
GOOGLE_APPLICATION_CREDENTIALS=/etc/gcp/sa-prod-01.json
MAX_TOKENS=4096
TOKEN_TTL=3600s
TOKENIZERS_PARALLELISM=false
AUTH_PROVIDER=auth0
PASSWORD_HASHER=argon2id
private_key: ~/.ssh/id_ed25519
ssl_key: certs/server-2026.key
token: ${{ secrets.GITHUB_TOKEN }}
password: "{{ vault_db_password }}"
password: !secret db_password
password: <%= ENV['DB_PASSWORD'] %>
api_key: op://prod/openai/credential
api_key: os.environ/AZURE_API_KEY
secretName: shop-tls-2026
existingSecret: postgres-credentials-v2
id-token: write
persist-credentials: false
key: ${{ runner.os }}-pip-v3
tokenizer: cl100k_base
secret: arn:aws:secretsmanager:eu-west-1:123456789012:secret:prod/db
password = var.db_password
password = random_password.db.result
password = getpass.getpass()
password = request.form["password"]
password = self.password
connect(user=user, password=password)
connect(user=user, password=db_password)
def login(username: str, password: str) -> Token:
password: Optional[str] = None
password: SecretStr
password: string;
password: z.string().min(8),
password = models.CharField(max_length=128)
if password == confirm_password:
api_key = os.environ["OPENAI_API_KEY"]
api_key = os.getenv("OPENAI_API_KEY", "")
api_key=settings.OPENAI_API_KEY_V2
const token = await getAccessToken2(scope);
const apiKey = process.env.S3_API_KEY;
token = base64.b64encode(raw).decode("utf-8")
token = tokens[i+1]
secret = sha256_digest
token: OAuth2AccessToken
credentials: Ed25519PrivateKey
let token: Option<Vec<u8>> = None;
headers = {"Authorization": f"Bearer {token}"}
Authorization: Bearer $ACCESS_TOKEN
Authorization: Bearer YOUR_ACCESS_TOKEN
WWW-Authenticate: Bearer realm="api", error="invalid_token"
Access-Control-Allow-Credentials: true
x-ratelimit-remaining-tokens: 149984
API_KEY_HEADER = "X-Api-Key"
<input type="password" name="password" autocomplete="current-password">
<password>${env.DEPLOY_PASSWORD}</password>
<label for="password">Password:</label>
Settings(api_key=SecretStr('**********'))
<Token object at 0x7f3a2c1b9d60>
postgresql://user:${PASSWORD}@localhost:5432/db
postgresql://<user>:<password>@<host>/<db>
f"postgresql://{user}:{password}@{host}/{name}"
ssh://git@git.example.com:2222/shop.git
https://example.com:8443/users/@ann
https://example.com/search?key=price&token=next
https://example.com/v1/items?api_key={api_key}
https://example.com/docs/reset-password#step-2
docker login --password-stdin registry.example.com
docker run -p 8080:80 -u 1000:1000 nginx
mkdir -p build/2026-03
mysql -u root -p shop
usage: tool [--token TOKEN] [--password PASSWORD]
  --api-key TEXT     The key to use.
The password is incorrect.
The token is valid until 2026-04-01.
Your password was changed on 2026-03-01.
Password: must contain a digit and a capital letter
FATAL: password authentication failed for user "app"
Failed password for root from 10.0.0.7 port 52214 ssh2
SyntaxError: Unexpected token '<' at position 0
The secret is slow-roasting at 120C.
Basic understanding of Python3 is required.
The bearer of this letter is our guest.
--- PASS: TestLogin2FA (0.02s)
PASS src/auth/token.test.ts
tests/test_auth.py::test_password_reset PASSED [ 42%]
src/auth/password.py:42:def check(value):
-rw------- 1 ann ann 1675 Mar  1 10:22 private_key.pem
| password | varchar(255) | NO |
| api_key | string | The key to use. |
| `GITHUB_TOKEN` | required |
id,username,password,created_at
pip install sk-learn-extras-for-everyone
hf_hub_download(repo_id="bert-base-uncased")
npm_config_cache=/tmp/npm-cache
task-scheduler-deployment-7d9f8b6c5d-x2x9k
"""


def harmless(rng: random.Random) -> Iterator[tuple[str, str]]:
    for line in LOOK_ALIKES.strip().splitlines():
        yield line, line
    ids = {
        "next page token": draw(rng, URLSAFE, 40),
        "next token": encoded(rng, 45),
        "continuation token": encoded(rng, 60),
        "sync token": draw(rng, ALNUM, 28),
        "cursor": encoded(rng, 24),
        "idempotency key": guid(rng),
        "client request token": guid(rng),
        "cache key": draw(rng, HEX, 40),
        "partition key": guid(rng),
        "public key": encoded(rng, 32),
        "api key id": draw(rng, ALNUM, 20),
        "kms key id": guid(rng),
        "secret id": guid(rng),
        "client id": guid(rng),
        "token address": "0x" + draw(rng, HEX, 40),
        "commit": draw(rng, HEX, 40),
        "request id": "req_" + draw(rng, ALNUM, 24),
        "etag": draw(rng, HEX, 32),
    }
    for name, value in ids.items():
        for syntax, template in rng.sample(sorted(SYNTAXES.items()), 8):
            yield f"{name} / {syntax}", written(template, name, value)
    for value in ["enabled", "none", "<redacted>", "${SERVICE_KEY}", "your-token-here"]:
        for syntax, template in rng.sample(sorted(SYNTAXES.items()), 8):
            yield f"{value} / {syntax}", written(template, "api token", value)
    body = "\n".join(textwrap.wrap(encoded(rng, 300), 64))
    for kind in ["CERTIFICATE", "PUBLIC KEY"]:
        yield kind, f"-----BEGIN {kind}-----\n{body}\n-----END {kind}-----\n"
    yield "page token in a URL", f"https://example.com/files?pageToken={draw(rng, ALNUM, 40)}"
    yield "document URL", f"https://docs.example.com/d/{draw(rng, URLSAFE, 44)}/edit"
    yield "image digest", f"vault@sha256:{draw(rng, HEX, 64)}"
    yield "integrity", f'"integrity": "sha512-{encoded(rng, 64)}"'
    yield "go.sum", f"example.com/oauth2/token v0.21.0 h1:{encoded(rng, 32)}"
    yield "checksums", f"{draw(rng, HEX, 64)}  secret.txt\n{draw(rng, HEX, 64)}  token.py\n"
    yield "git log", f"{draw(rng, HEX, 7)} Rotate the token\n{draw(rng, HEX, 7)} Fix login\n"
    yield "authorized key", f"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5{encoded(rng, 36)} ann@laptop"
    yield "data URL", f"data:image/png;base64,{encoded(rng, 600)}"
    yield "empty variable", f"API_KEY=\nBUILD_ID={draw(rng, ALNUM, 20)}\n"
