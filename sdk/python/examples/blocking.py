"""Publishes and receives a message without asyncio: python blocking.py HOST:PORT"""

import sys

import trefoil.blocking

with trefoil.blocking.connect(sys.argv[1]) as client:
    client.declare("greetings")
    client.subscribe("greetings")
    client.publish("greetings", "hello")
    if isinstance(event := client.receive(timeout=10), trefoil.Message):
        print(event.data.decode())
