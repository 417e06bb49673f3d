"""Every kind of client that takes part."""

from campaign.clients import amqp, keys, mqtt, native, rest, roles

KINDS: list[type[roles.Client]] = [
    native.Publisher,
    native.Producer,
    mqtt.Publisher0,
    mqtt.Publisher1,
    mqtt.Publisher2,
    amqp.Publisher,
    rest.Poster,
    native.Subscriber,
    native.Member,
    native.NewGroup,
    mqtt.Clean0,
    mqtt.Clean1,
    mqtt.Clean2,
    mqtt.Session1,
    mqtt.Session2,
    amqp.Listener,
    amqp.Worker,
    rest.Reader,
    rest.Archivist,
    rest.Member,
    rest.Worker,
    rest.Watcher,
    rest.Follower,
    keys.Counter,
    keys.Overwriter,
    keys.Alterer,
]
