"""The set that the rule was developed on, so its score is fitted. It was written by a model."""

import base64
import json
import string
import uuid

ALNUM = string.ascii_letters + string.digits
URL_SAFE = ALNUM + "_-"
HEX = "0123456789abcdef"
UPPER = string.ascii_uppercase + string.digits
LOWER = string.ascii_lowercase + string.digits

# N is the name in upper case, n in lower case, c in camel case, d with dashes, and V is the value.
SYNTAXES = [
    "HOME=/home/u\n«N»=«V»\nLANG=C\n",
    'export «N»="«V»"',
    "declare -x «N»='«V»'",
    "service:\n  «n»: «V»\n  retries: 3\n",
    "  «n»: >-\n    «V»\n",
    '[service]\n«n» = "«V»"  # rotate monthly\n',
    "[service]\r\n«n» = «V»\r\nregion = eu\r\n",
    '     1\t{\n     2\t  "«c»": "«V»",\n     3\t}',
    '{"config": {"«c»": "«V»"}}',
    'Result: {"stdout": "{\\"«n»\\": \\"«V»\\"}"}',
    "<config><«c»>«V»</«c»></config>",
    '<add key="«c»" value="«V»" />',
    '<service «c»="«V»"/>',
    "<key>«c»</key>\n<string>«V»</string>",
    'const «c»: string = "«V»";',
    '«c» := "«V»"',
    '«n»: Optional[str] = "«V»"',
    "'«n»' => '«V»',",
    'os.environ["«N»"] = "«V»"',
    'os.getenv("«N»", "«V»")',
    'process.env.«N» || "«V»"',
    '#define «N» "«V»"',
    "Settings(host='db', «n»='«V»', port=5)",
    "{'«n»': b'«V»'}",
    "tool run --«d» «V» --verbose",
    "tool run --«d»=«V»",
    '{"args": ["run", "--«d»", "«V»"]}',
    "java -Dservice.«n»=«V» -jar app.jar",
    "ENV «N» «V»",
    "    - «N»=«V»",
    "- name: «N»\n  value: «V»\n",
    '[{"name": "«N»", "value": "«V»"}]',
    '$env:«N» = "«V»"',
    "> GET / HTTP/1.1\n> X-«d»: «V»\n> Accept: */*\n",
    "| Setting | Value |\n|---|---|\n| «N» | `«V»` |\n",
    "| id | «n» | owner |\n|----|----|----|\n| 1 | «V» | ana |\n",
    "id,«n»,owner\n1,«V»,ana\n",
    "«N»      «V»      2 days ago",
    "@@ -1 +1 @@\n-«N»=\n+«N»=«V»\n",
    ".env:4:«N»=«V»",
    "level=info msg=connected «n»=«V» attempt=1",
    "**«N»**: `«V»`",
    "Your «n» is «V». Keep it safe.",
]
BARE = ["It is «V», I think.", "«V»", "git clone https://«V»@git.example.test/a.git", "x = ['«V»']"]


def noise(rng, length, alphabet=ALNUM):
    return "".join(rng.choices(alphabet, k=length))


def encoded(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def filled(syntax, name, value):
    first, *rest = name.split("_")
    camel = first + "".join(word.title() for word in rest)
    spellings = {"N": name.upper(), "n": name, "c": camel, "d": name.replace("_", "-"), "V": value}
    for sign, text in spellings.items():
        syntax = syntax.replace(f"«{sign}»", text)
    return syntax


def shaped(rng):
    """Yield tokens that need no name."""
    prefixes = {"ghp_": 36, "gho_": 36, "glpat-": 20, "npm_": 36, "hf_": 34, "gsk_": 52, "r8_": 37}
    prefixes |= {"sk-": 48, "sk_live_": 24, "whsec_": 32, "xai-": 80, "pplx-": 48, "AIza": 35}
    yield from (prefix + noise(rng, length) for prefix, length in prefixes.items())
    prefixes = {"sk-proj-": 120, "sk-ant-api03-": 95, "pypi-": 90, "hvs.": 90, "ya29.": 100}
    yield from (prefix + noise(rng, length, URL_SAFE) for prefix, length in prefixes.items())
    prefixes = {"dop_v1_": 64, "shpat_": 32, "dapi": 32, "sk-or-v1-": 64, "lsv2_pt_": 32}
    yield from (prefix + noise(rng, length, HEX) for prefix, length in prefixes.items())
    yield f"github_pat_{noise(rng, 22)}_{noise(rng, 59)}"
    yield f"xoxb-{noise(rng, 12, string.digits)}-{noise(rng, 13, string.digits)}-{noise(rng, 24)}"
    yield f"SG.{noise(rng, 22, URL_SAFE)}.{noise(rng, 43, URL_SAFE)}"
    yield "AKIA" + noise(rng, 16, UPPER)
    claims = {"alg": "HS256"}, {"sub": noise(rng, 8)}
    yield ".".join([*(encoded(json.dumps(part).encode()) for part in claims), noise(rng, 43)])


def named(rng):
    """Yield names with values that have no vendor's shape."""
    yield "aws_secret_access_key", noise(rng, 40, ALNUM + "+/")
    yield "api_key", noise(rng, 32, HEX)
    yield "client_secret", noise(rng, 40, URL_SAFE)
    yield "access_token", base64.b64encode(rng.randbytes(32)).decode()
    yield "service_token", noise(rng, 24, LOWER)
    yield "vendor_key", str(uuid.UUID(int=rng.getrandbits(128)))
    yield "encryption_key", noise(rng, 64, HEX)
    yield "secret_key_base", noise(rng, 128, HEX)
    yield "totp_secret", noise(rng, 32, string.ascii_uppercase + "234567")
    yield "smtp_password", noise(rng, 16, string.ascii_lowercase)
    yield "db_password", noise(rng, 6) + rng.choice("!#$%^*@") + noise(rng, 9)
    yield "admin_password", f"{rng.choice(['Autumn', 'Falcon'])}{rng.randrange(1000, 9999)}!x"


def placed(rng):
    """Yield texts in which the place of a value shows that it is a secret."""
    for text in (
        "postgresql://app:«V»@db.example.test:5432/app",
        "redis://:«V»@cache.example.test",
        "app:«V»@tcp(db.example.test:3306)/app",
        "Server=db;User Id=app;Password=«V»;Encrypt=true",
        "AccountName=app;AccountKey=«V»;EndpointSuffix=example.test",
        "host=db user=app password=«V» dbname=app",
        "jdbc:mysql://db/app?user=app&password=«V»&ssl=true",
        "https://files.example.test/a.png?sv=1&sig=«V»&se=2",
        "https://maps.example.test/geo?q=Lyon&key=«V»",
        "curl -u app:«V» https://example.test",
        'curl -H "Authorization: Bearer «V»" https://example.test',
        "Proxy-Authorization: Basic «V»",
        "< Set-Cookie: sessionid=«V»; Path=/; HttpOnly",
        "mysql -h db -u app -p«V» app",
        "machine example.test login app password «V»",
        "db.example.test:5432:app:app:«V»",
        "CREATE USER app WITH PASSWORD '«V»';",
        "CREATE USER app IDENTIFIED BY '«V»';",
        'requests.get(url, auth=("app", "«V»"))',
        "Settings(api_key=SecretStr('«V»'))",
        "//registry.example.test/:_authToken=«V»",
        "https://hooks.slack.com/services/T01AB/B02CD/«V»",
    ):
        yield text, noise(rng, 24)
    for text in "DB_PASSWORD=«V»", "db:\n  password: «V»\n", '{"password": "«V»"}', "Pwd=«V»;Uid=a":
        yield text, rng.choice(["swordfish", "marmalade", "tangerine7"])
    for kind, before in ("", ""), ("RSA ", "+"), ("OPENSSH ", "    12\t"):
        lines = [noise(rng, 64, ALNUM + "+/") for _ in range(4)] + [noise(rng, 14) + "=="]
        marker = f"{kind}PRIVATE KEY-----"
        text = f"\n{before}".join([f"-----BEGIN {marker}", *lines, f"-----END {marker}"])
        for spelled in text, f'key = "{text.encode("unicode_escape").decode()}"', text[:200]:
            yield spelled, "".join(lines)


def secrets(rng):
    for token in shaped(rng):
        for syntax in BARE:
            yield syntax, filled(syntax, "value", token), token
    for syntax in SYNTAXES:
        for name, value in named(rng):
            yield f"{name} in {syntax!r}", filled(syntax, name, value), value
    for text, value in placed(rng):
        yield text[:40], text.replace("«V»", value), value


def harmless(rng):
    digest, identifier = noise(rng, 40, HEX), str(uuid.UUID(int=rng.getrandbits(128)))
    pairs = [
        *[("api_key", value) for value in ("YOUR_API_KEY", "<your-key>", "${API_KEY}", "sk-...")],
        *[("db_password", value) for value in ("${DB_PASSWORD}", "********", "changeme")],
        *[(name, noise(rng, 32)) for name in ("next_page_token", "request_id", "public_key")],
        *[(name, identifier) for name in ("idempotency_key", "session_id", "key_id")],
        ("cache_key", digest),
        ("authorization", "declined"),
        ("max_tokens", "4096"),
        ("token_url", "https://login.example.test/oauth2/v1/token"),
        ("private_key", "/etc/ssl/private/server2.pem"),
        ("client_secret", "payments-prod-v2"),
        ("password_file", "/run/secrets/db_password"),
        ("issue_key", "PROJ-1234"),
    ]
    for syntax in SYNTAXES:
        for name, value in pairs:
            yield f"{name} in {syntax!r}", filled(syntax, name, value)
    for text in (
        f"{digest[:7]} fix token {digest}",
        f"rotate the api key\n{digest} add tests",
        f'{{"key": "{identifier}", "etag": "{digest}"}}',
        f"integrity sha512-{noise(rng, 86)}==",
        f"ssh-ed25519 {noise(rng, 68)} ana@example.test",
        f"STRIPE_PUBLISHABLE_KEY=pk_live_{noise(rng, 24)}",
        "GITHUB_TOKEN=ghp_" + "x" * 36,
        "OPENAI_API_KEY=sk-proj-your-key-goes-here-123",
        "https://tracker.example.test/issue?key=PROJ-1&token=next",
        "https://example.test:8443?mail=ana@example.test",
        "postgres://user:password@localhost/db and ssh://git@example.test/a.git",
        "See sk-learn-pipelines-guide-2024 and hf_hub_download_with_retries_v2.",
        "def login(user: str, password: str) -> None:\n    self.password = password\n",
        'password = getpass("Password: ")\napi_key = os.environ["API_KEY"]\n',
        "connect(user=user, password=db_password, token=tokens[0])",
        "const token = await auth.getAccessToken2(scopes);",
        'password = input("Enter password: ") or settings.DB_PASSWORD',
        "password:\n  type: string\n  minLength: 8\n",
        "api_key: {{ vault_api_key }}\npassword: !Ref DbPassword\n",
        '{"password": "Must have at least 8 characters.", "pass": "yes", "token": "ing"}',
        '{"required": ["password", "display_name"], "pwd": "/home/ana/project"}',
        "PWD=/home/ana/project\nOLDPWD=/tmp\nSSH_AUTH_SOCK=/tmp/ssh-a8Xk2Pq9Lm/agent.12\n",
        "| Field | Type |\n|---|---|\n| password | string |\n| email | address |\n",
        "Reset your password: open Settings and choose Security.",
        "The secret is patience, and the key is practice. The password is incorrect.",
        "Cookie: theme=dark; region=us-east-1; lang=en-GB",
        'if line == "-----BEGIN PRIVATE KEY-----":\n    parse_the_following_lines_as_a_key()',
        "Author: Ana Lopez <ana2024@example.test>\nTests passed: 1204/1210",
    ):
        yield text[:40], text
