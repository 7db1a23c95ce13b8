"""The suite's loopback guard is on. The sockets here are closed, so nothing leaves if it is off."""

import subprocess
import sys

PROBE = """
import asyncio, socket

closed, address = socket.socket(), ("192.0.2.1", 9)
closed.close()

async def on_a_loop():
    await asyncio.get_running_loop().sock_connect(closed, address)

for attempt in (
    lambda: closed.connect(address),
    lambda: closed.sendto(b"", address),
    lambda: socket.getaddrinfo(*address, flags=socket.AI_NUMERICHOST),
    lambda: asyncio.run(on_a_loop()),
):
    try:
        attempt()
    except OSError as error:
        print(type(error).__name__)
"""
REFUSALS = ["LeftLoopback"] * 4


def test_in_this_process(capsys):
    exec(PROBE, {})
    assert capsys.readouterr().out.split() == REFUSALS


def test_in_a_child():
    assert subprocess.check_output([sys.executable, "-c", PROBE], text=True).split() == REFUSALS
