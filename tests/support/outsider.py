"""A program that only the cassette server can reach, as one in another language would be."""

import socket
from urllib.parse import urlsplit

# Run with `python -S`, it loads nothing of ours, and not the suite's guard either. So it asks only
# the address that it is given, and only if that is on loopback.
PROGRAM = """
import http.client, json, os, sys, time

url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
host, _, path = url.removeprefix("http://").partition("/")
assert host.startswith("127.0.0.1:")
body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": sys.argv[1]}]}
headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
connection = http.client.HTTPConnection(host)
connection.request("POST", "/" + path, json.dumps(body), headers)
print(connection.getresponse().read(), flush=True)
if "wait" in sys.argv:
    print(os.getpid(), url, flush=True)
    time.sleep(60)
sys.exit(3 if "fail" in sys.argv else 0)
"""


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0
