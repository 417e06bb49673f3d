"""The topics that the clients use."""

# Also a durable AMQP exchange, which keeps it listed, as a post needs.
EXCHANGE = "live/exchange"
# Nobody declares it.
UNDECLARED = "live/undeclared"
# Durable, with one partition, so that messages without a key keep their order.
NARROW = "log/narrow"
# Durable, with a partition in each shard. Its publishers give their names as keys.
WIDE = "log/wide"
# Compacted. No pattern that is subscribed to covers it.
KEYED = "keyed"
# Every message on it is a will. No pattern covers it either.
WILLS = "wills"

PARTITIONS = {NARROW: 1, WIDE: 6}
LIVE = [EXCHANGE, UNDECLARED]
DURABLE = list(PARTITIONS)
ALL = LIVE + DURABLE
# What each topic id or pattern that is subscribed to covers.
SELECTORS = {"+/+": ALL, "live/+": LIVE} | {topic: [topic] for topic in [*ALL, WILLS]}
