// Trefoil's design report. `report/build` makes report.pdf from it.

#import "draw.typ": accent, tints
#import "diagrams.typ"

#set document(title: "Trefoil: design report", date: none)
#set page(paper: "a4", margin: (x: 20mm, top: 19mm, bottom: 21mm), numbering: "1")
#set text(font: "Libertinus Serif", size: 10.5pt, lang: "en", region: "gb")
#set par(justify: true, leading: 0.55em, spacing: 0.95em)
#set list(spacing: 0.7em)
#set enum(spacing: 0.7em)
#set heading(numbering: "1.1")
#show heading: set text(accent)
#show heading.where(level: 1): set text(14pt)
#show heading.where(level: 2): set text(11.5pt)
#set figure(kind: image)
#show heading: set block(above: 1.4em, below: 0.75em)
#show raw: box
#show figure.caption: set text(9.5pt)
#show figure: set block(above: 1.2em, below: 1.3em)
#set table(
  align: left, inset: (x: 4pt, y: 3.6pt),
  stroke: (_, _) => (bottom: 0.4pt + luma(170)),
  fill: (_, row) => if row == 0 { tints.outside },
)
#show table: set text(9pt)
#show table: set par(justify: false)
#show table.cell.where(y: 0): strong
// A number stays on the line of its unit.
#show regex("[\d.,]*\d (s|ms|µs|B|KB|KiB|MiB|GiB|million)\b"): box

#text(22pt, accent)[*Trefoil: design report*]
#v(-10pt)
#text(11.5pt)[A publish/subscribe network that knows its topics and reports its losses]

= The problem

A lab, a factory floor or a small service has a few machines whose programs must exchange messages without knowing where
the others run. Publishers write to named _topics_, subscribers read them, and _brokers_ carry the messages between. Each
client connects to one broker, usually one of three, and should see the same network whichever it chose.

The brokers must agree on what exists while clients and brokers crash, links break and readers fall behind, with
nobody on hand to repair them. Trefoil makes five promises:

+ *Success means everywhere.* Once a create, subscribe, unsubscribe or delete has answered, every broker linked to that one
  acts on it. Of simultaneous creates of one id, one succeeds.
+ *Once and in order.* A subscriber gets a message once, in its publisher's order, and before the notice that its topic ended.
+ *No silent loss.* A subscriber that misses messages is told, in their place, or is disconnected if its protocol cannot say so. @weak gives the limits.
+ *The dead leave nothing behind.* A crashed client's owned topics and its subscriptions vanish from the whole network.
+ *Acknowledged is on disk.* A durable message that is acknowledged at the default level is synced on a majority of its replicas, and reaches every durable queue and session.

A topic is _owned_ (one connection creates it, alone writes it, and takes it along when it goes) or _open_ (anyone may declare
and write it). A subscription names a topic or a pattern such as `plant/+/heat`. It may filter by key, or join a _group_ whose
members share the messages. Messages are live, which means not stored, except that a _memory topic_ keeps a bounded log at one
broker, its _home_. A _durable topic_ is partitioned and replicated on disk (@durable). Browsers are clients too (@web), and
TLS, users and a cluster secret close a network to strangers (@security).

= Architecture

Brokers are equal, and each links to every other (@overview). Live topics have no leader. Each broker is the only writer of its own
versioned _table_, which lists its clients' topics and _interests_: what they subscribe to, with a count. It sends each change to
its peers, and all the tables together form the _catalogue_. So any broker can list the network's topics, or decide where a
message goes, without asking another. A message crosses a link once, however many subscribe behind it, only toward brokers
that want it. No router passes it on: a pair whose link is cut tunnels that link through a third broker.

#figure(diagrams.overview, caption: [A network (left), and the layers of one broker (right). The blue layers are the edge, and the green ones the core.]) <overview>

A broker is divided into an _edge_ and a _core_. The core is a set of plain state machines with
no socket, clock or random source. The edge, written on Tokio, feeds it bytes and the time, and then carries out what it asks for:
wake this connection, write on that link, dial this address. The same core therefore runs in the `broker` command, embedded in
another program, and in a simulation with virtual time. `docs/architecture.md` maps the crates: the core, the stored path, and one for each protocol.

= Components

The class diagram, @classes, shows the main types. Four traits are the seams. Any `Stream` of bytes can carry a client; an `Encoding` lets the router
write a protocol that it does not know; `Links` is all that the router sees of the mesh; and a `Connector` opens a stream for the
client library.

#figure(diagrams.classes, placement: top, caption: [
  Class diagram of the main types and traits, with selected members and shortened signatures. `Hub` holds `Node` inside `State` and `Engine`, `Node` holds its parts in `NodeState`, and `Client`
  reaches its `Outbox` through a shared `Handle`.
]) <classes>

*Transports* turn TCP, UDP, a unix socket, two rings in shared memory or a queue inside the process into a `Stream`, and hand it to
`Admission`, which limits the number of connections. One TCP port serves clients and peers: the first bytes tell TLS, gRPC, HTTP, MQTT, AMQP, Kafka and
the client protocol apart.

*The native adapter* runs one `Connection` for each client. It checks frames, translates them into the core's `Command` and `Batch`,
and writes what the core has queued. It keeps no topics and routes nothing, and neither do those for HTTP, MQTT, AMQP, Kafka and Hop. An exchange is an open
topic, and a queue is a stored one, fed by _bindings_ that every broker applies where a message is published. MQTT's persistent sessions share one log, which every broker indexes by filter.
Kafka's topics are the durable topics themselves, and the members of its groups are rows of one replicated table.

*The node* joins the parts of the core. It checks a command whole before changing anything, applies it to its own table, and answers
once every peer has applied that version. It knows live topics only. *The engine* around it adds stored ones. Memory and durable topics share one
`Log` trait, and every reader has a `Cursor`, so a slow reader's backlog stays in the log.

*The catalogue* derives one view from all the tables. The view depends on their contents and not on the order in which changes came, so
brokers with equal tables agree. An owned topic is a `Claim`, and the claim with the lowest `Stamp` holds the id. The stamp also yields
the topic's _incarnation_, which keeps messages and subscriptions meant for an earlier holder of the id from reaching a later one.

*The router* caches a `Route` for each topic: the local subscriptions, peers and group members that want it. A change drops the routes
that it outdates. Each connection is a `Sink` with an outbox and a `Pace`, which says whether it keeps up.

*The mesh* decides whom to dial and when a peer is lost. It keeps a `PeerSession` with each peer: a numbered, reliable channel that outlives
the link carrying it. Brokers pass on each other's addresses, so naming one broker is enough to join.

*The directory* is an optional server at which brokers hold leases of 4 s, renewed every second. It refers a client to the least
loaded broker, and counts its own recent referrals as load, so that a burst of clients is spread. One that owned membership would have to be replicated; this one stores nothing
and is on no message's path. In exchange it can name a dead broker for 4 s, and while it is down a newcomer that knows no broker cannot join.

*The client library* gives a program a `Client` and a stream of `Events`. A task behind them remembers the client's `Holdings`, and after
a loss moves to another broker and restores them. Both consoles are small command sets on top of it. The libraries for Python, JavaScript
and Java speak the protocol themselves, and Racket's speaks Hop. Bindings to the Rust one would share its logic, but need a native build for each
platform; instead one list of scenarios tests all four.

= Protocols

*Client to broker* (`bus.proto`). A frame is a 4-byte length and a protobuf `Request` or `Response`, so any language with protobuf and
a socket can be a client. A `Handshake` opens the connection, and its answer lists the broker's features and the other brokers' addresses.
Requests carry ids and may be pipelined; they take effect in the order sent. A publish with id 0 is answered only if it fails. `Notice`
frames report endings and losses in order with the messages. Over UDP, a cookie proves the client's address, and with the client library
requests and replies are sent again until they arrive; deliveries are sent once, and a lost one becomes a `MISSED` notice.

*Broker to broker* (`mesh.proto`). A link is two TCP connections, each with one bidirectional gRPC stream. The _ordered_ one carries
numbered batches, table changes and their acknowledgements. Since these share one order, a topic's end cannot overtake its last
messages. The _control_ one carries what must not wait behind data: a heartbeat every 300 ms, reports of frames received, and requests to
pause or resume a topic. Heartbeats carry the table's version, so a copy that has drifted is fetched anew.

*To the directory* (`directory.proto`). Brokers call `Register` and `Leave` over gRPC. Clients send their usual `Handshake`, and get a
refusal that lists brokers. `docs/reference/protocol.md` specifies the client protocol to the byte.

== Joining through the directory

A starting broker serves the mesh at once, but holds clients back until it has tried every broker that it knows of and exchanged tables
with those that answered (@join). Otherwise its first client could create an id that exists already, or be shown an empty network. The wait is
at most 4 s. A client learns every broker's address from its first, so it needs the directory only once.

#figure(diagrams.join, caption: [Interaction diagram: a broker and then a client join, each knowing only the directory.]) <join>

== A publish across brokers

In @publish, broker B answers a subscription only when every peer has applied the new interest. Whatever is published after that answer
therefore finds B in its route. Broker A parses the frames of one read in place and routes them as a batch. Its `Ack` means
accepted, not delivered. It keeps the batch until B reports it, which B does after each 1 MiB and with each heartbeat.

#figure(diagrams.publish, caption: [Interaction diagram: a subscription at broker B, and then a publish at broker A. The gRPC tasks between the nodes are left out.]) <publish>

= Concurrency

Each client connection is one task that reads, serves and writes in turns; each link has tasks for its two streams; and one task ticks the
node every 100 ms. They share a single mutex. `Hub::visit` takes it, runs a closure on the `Engine`, and lets it settle the consequences.
Whoever now has work is woken afterwards. The closure is synchronous, so the lock cannot be held across a wait, and with one lock in the core there is
no lock order to get wrong. Reading, parsing, writing and the encoding of long runs happen outside it. Routing and queueing happen inside,
once for each batch, and that gives all of a broker's subscribers one order. By default a broker uses half the cores, from one to
eight threads.

Long work, such as removing a dead client's topics, is cut into slices. Queues have bounds: 16 MiB of output for a connection, 1 GiB for all together, and 8 MiB unreported to a peer. A full queue
holds the publishers that feed it, where their bytes come in: the broker parks up to 256 KiB of their requests and then stops reading.
For a publisher at another broker, it sends a pause for that topic on the control stream. The ordered stream itself is always drained, so
one slow subscriber does not block the other topics on a link.

= Failure handling

Clean-up has no protocol of its own (@crash). A client's death is a series of ordinary table changes. A broker's death is the same
series, which each survivor derives from its copy of the dead broker's table. No survivor needs to agree with another first, and since a broker's
id is new at each start, a restarted broker cannot be mistaken for its former self. A broker that was itself frozen does not count that time
against its peers.

#figure(diagrams.crash, caption: [Interaction diagram: clean-up after a publisher's crash, and after its broker's. In the second case the client library restores both ends.]) <crash>

#table(
  columns: (auto, 1fr, 47mm),
  table.header[Failure][What happens][What a subscriber is told],
  [A subscriber stops reading], [Its publishers wait about 2 s; then it alone is skipped.], [`MISSED`, with the exact count],
  [A link breaks for under 5 s], [The session goes on over a new link, and sends again.], [Nothing: no message is lost],
  [One pair's link is cut], [The session goes on through a broker that reaches both.], [Nothing: no message is lost],
  [A broker freezes], [Peers give it up after 5 s, and its clients move after 6 s.], [`BROKER_LOST`],
  [The network splits], [Each side drops the other's table and carries on.], [`BROKER_LOST`, or `MISSED` if open],
  [The split heals], [Tables are exchanged. Of two owners of an id, the older stays.], [`MISSED`; `ID_CONFLICT` on the loser],
)

The core's rules are checked by a seeded simulation that runs the production code of two to four brokers in one thread. It delays, resets and cuts
links, freezes and kills brokers, and makes their clocks jump, while a model checks the first four promises from what clients see. Tests of real
processes cover the edge, and the parsers are fuzzed. This is evidence and not proof: there is no formal model.

= The durable path <durable>

Durable topics choose consistency: a minority refuses writes. One Raft group holds the topics and the members, and six more, the _shards_, hold all the
partitions, with three replicas each. Any broker bundles its waiting writes and sends them to a shard's leader. The replicas sync the bundle in a
write-ahead log that all of a broker's shards share. Once a majority has it, each drops a producer's repeats, assigns offsets and appends to the partition's
segment files, which are synced only at checkpoints. A large batch is synced to a file of its partition first, to which log and segment only refer. Readers see only what is committed. A topic's consumer groups live in one shard, so a commit and the
check of its member are in one log. A second simulation runs the production store on disks that tear, fill and lose power, and a campaign accounts for every acknowledged message while real brokers fail.

A broker copies a message to its durable queues and sessions, so it acknowledges only under a _lease_ from the first group's leader, which a new subscription waits out.
*Asking that leader for each message* would need no clocks, but would add a round trip. The price is that a minority gives no MQTT acknowledgement or AMQP confirm at all.

*A Raft group for each partition* would spread leaders more finely and isolate topics, but 3,000 partitions would need 3,000 heartbeats. With shards an idle
partition costs no traffic; in exchange, a busy topic delays its neighbours, and at most six brokers lead. *Replicating without syncing,* as Kafka does by default,
is faster, but a power cut that takes every broker can lose what was acknowledged. Here one sync serves all that is waiting, and a writer may ask for a weaker level.
*Keeping messages in the Raft log alone* would write small batches once too, but one topic with a long retention would pin the space of all the others.
Compaction is ordered through Raft. *Letting each replica clean by itself,* as Kafka does, needs no agreement, but replicas that differ cannot mend each other.
*A consensus of our own* could fit the batches more closely, but its mistakes would lose data, so Trefoil uses the openraft library.

A _backup_ reads the logs through the ordinary read path, so it fits a cluster of any size; *copying files* would be faster, but would tie it to one layout. A _recovery_ makes the longest
surviving replica of each group its only voter, in a term that no election reaches, so members that return cannot outvote it. A _relay_ keeps its place in a log at the destination, with what it has carried.

= The web <web>

A page can watch a topic by server-sent events, or be a full client by sending the native frames over a WebSocket. Events need no library, and on a stored
topic each one's id is a position that holds at every broker, so a browser's own reconnection resumes with no gap. *A JSON protocol for WebSocket* would be easier
to read, but would be a second protocol to keep in step. Both ways are lossy on live topics: a tab may be frozen at any time, so it is told what it missed and holds no publisher back.

Every broker serves the web console, which is plain ES modules embedded in the binary. *A framework and a bundler* would supply widgets, but would put Node.js in the Rust build,
and others' code in a page that holds an admin's login. Its strings can only become text, and its content security policy forbids assigning markup. The broker searches
and pages its lists, in slices between which it lets go of the lock. The page polls for them, which is simpler than having changes pushed, and leaves it a little behind. Prometheus gets series
for groups and queues, up to a bound, so that clients cannot decide the size of a scrape.

= Security <security>

*TLS* (rustls) ends in the transport, so every protocol has it on its usual port. Each adapter turns its protocol's login into a `Principal`, whose rights are topic
patterns for publishing and for subscribing. Queues and exchanges are topics, so one check decides for all protocols; *rules for each protocol* would be more familiar, but a message could
leave by the most lenient. The check precedes any lookup, so a refusal does not show what exists. A subscription is checked when it is made, and one wider than the right is refused.
*Filtering each delivery* would allow that, but at a cost for every message. Checking once means that a user whose rights change must be disconnected.

Users are replicated by Raft, and a file at each broker gives the first admin. Each broker checks logins against its own copy, so live topics do not depend on a majority.
A device may log in by a certificate instead of a password. Guesses are slowed for each address, since *locking an account* lets a stranger shut its user out.

Brokers prove a shared secret to each other, by an HMAC of two nonces and a key exported from the TLS session, so a proof cannot be replayed or passed on. *Mutual TLS* would give each broker an identity that could be
withdrawn, but would need an authority kept for brokers alone. The secret works with any certificate, and at addresses that brokers learn from each other, so a private authority's names are not checked between
them. The price is that whoever has the secret can do everything, and that changing it restarts every broker.

= Critical analysis

@measured sets three Trefoil brokers beside a NATS cluster of three, both with default settings, on live topics. With messages of 100 B from one broker to another,
Trefoil delivers 12.6 million a second against 1.92 million. The median trip of a lone
message is about the same, at 79 µs against 78 µs. Servers and load generator shared two virtual cores and talked over loopback, and single runs vary by about a quarter. So the figures
mostly compare processor time. They do not predict a real network, where the wire may be the limit, or a machine with many cores. `docs/performance.md` has
all the figures and their method.

// The chart asks for a screen's font, which the build does not have.
#let chart = read("/docs/performance.svg").replace("font: 14px system-ui, sans-serif", "font-size: 16px; font-family: Libertinus Serif").replace("font-size: 12px", "font-size: 14px")
#figure(image(bytes(chart), width: 84%), placement: auto, caption: [Trefoil beside NATS 2.15.1, over three rounds (seven for single writes). A longer bar is better in every row.]) <measured>

== One lock, or shards

Sharding the router by topic would let routing use many cores. But patterns span shards, a connection's messages and notices need one order,
and a subscription must start at one definite version of the table; each would need a protocol between shards. One lock makes them ordinary
sequential code, which the simulation can replay from a seed. An actor owning the node would do the same, for a task switch on every batch.
The price is a ceiling: one broker routes at the speed of one core, and one long visit delays all its clients. While a
publisher's 50,000 topics were being removed, another's slowest message took 6 ms instead of 1 ms. In one process, two threads on separate topics
reach 1.9 times the rate of one. Nothing was measured on more cores, where a sharded broker may well win.

== Batches, or single messages

The unit of work is whatever one read brought, up to 1,024 messages. The lock, the clock and the wake-up are paid once for each batch. A delivery is encoded once for
each broker, and payloads of 4 KiB or more are shared rather than copied. No timer waits for a batch to fill, so batches grow under load and a
lone message leaves at once; a linger timer would save system calls at middling rates, but delay every message. The costs are a hand-written codec
for two message types, which tests must hold equal to the generated one, and a gain that depends on the traffic. Key filters and groups are routed
message by message, and when each message is on another of 1,000 topics the rate falls to 7.2 million a second. A broker that reads promptly makes every small write a packet.
So while such writes come densely it rests for 0.1 ms between turns, and stops if the rate falls, as it does when clients wait for answers.

== Waiting, dropping or disconnecting

When a subscriber falls behind, something must give. Core NATS cuts it off, which protects publishers but turns a burst into a lost
connection. Dropping at once loses messages that a short wait would have saved. Waiting without limit lets one stuck reader stop a topic. Trefoil
waits, with a stall rule: a full connection that takes less than 1 MiB in 2 s holds nobody back until it has kept up for a minute.
What does not fit is skipped, with an exact count.
A healthy reader loses nothing, and a stuck one costs one pause. The rule is a heuristic, though. A reader just above the threshold holds its
publishers, and so their other subscribers, to about 0.5 MiB a second for as long as it likes, and a sound reader on a thinner line is treated
as stuck.

== Acknowledged gossip, consensus, or neither

With asynchronous propagation a command would answer at once, but a message published just after a successful subscribe could be lost
unnoticed. Consensus would keep ids unique through a split and ignore one slow member, but it needs an agreed membership, and a minority, such as the
last surviving broker, would have to stop. A majority is also the wrong quorum here, since _every_ broker with a publisher must know of a subscription. So a change waits
for all linked peers, which costs one round trip, shared by the changes that wait together. The slowest peer thus sets the pace. *A frozen peer holds every change for
up to 5 s*, and also the publishers that feed it, once 8 MiB are on their way. A shorter timeout would turn brief pauses into splits. Links grow as the square of the
number of brokers.

== Sending again, or reporting loss

A broken link could simply end the session and tell subscribers that they may have missed something. That is less code, but every reset connection would
end subscriptions across the network. Keeping frames until they are reported makes a short break invisible, for about 8 MiB a peer and a more
intricate handshake, which must tell a resumed session from a new one amid crossed dials. The protection stops at the client's connection: a broker
keeps nothing for a client that has gone, so a subscriber that moves has a gap, and a publish in flight fails without saying whether it was accepted.

== gRPC, or a private protocol between brokers

gRPC gives the mesh a schema that can grow, and lets any gRPC client ask a broker for its status. Raw TCP would be leaner: HTTP/2 adds framing and a second
layer of flow control. The tonic library also copies each message into a buffer of its own on both sides, so the ordered call bypasses its codec. It hands
HTTP/2 a list of shared slices, and reads slices back. On the wire it is still an ordinary gRPC call, but Trefoil must maintain that framing
itself, and a batch's messages are one opaque field that standard tools cannot read.

== Network time, or an arbiter for ids

An arbiter for each id, chosen by hashing, would need a handover whenever membership changed. Wall clocks would let a broker whose clock is slow take ids from
their holders, and a plain logical counter cannot say which side of a split was first. Claims are therefore stamped with _network time_, which starts at the wall clock,
runs on the monotonic one, and jumps forward to the latest time that any peer reports. Every broker picks the same winner by itself. But an id is unique only
among linked brokers: in a split both sides may create it, and one later loses a topic that it was granted. Brokers that have never met compare wall
clocks, and one clock far in the future drags network time with it, though order is kept.

== Weak points <weak>

These are the main ones; `docs/reference/guarantees.md` has the rest.

- *Security is off until it is set up,* and has had no outside review. Until then it serves only private addresses. Disks are not encrypted.
  `docs/reference/security.md` has the threat model.
- *Storage needs an operator after a loss.* A dead broker's replicas are not copied again until it is removed or replaced, a damaged write-ahead log stops its
  broker from starting, and a cluster that has lost a majority of its disks waits to be recovered.
- *A durable write that fails may still be stored,* and a retry is harmless only while its producer is remembered: a day, or less among very many.
  Loss of power is tested only in simulation.
- *A broker can report only what it can know.* One with an empty folder that reaches no peer cannot tell that storage exists. MQTT's QoS 0 is not told of losses.
- *A notice can be a false alarm.* `MISSED` with a count of 0 means that messages may have been lost, and can come when none was. For an MQTT subscriber it costs the connection.
- *The Rust client is slower than the load generator.* It reaches three quarters of its rate across brokers.
- *Memory topics die with their home,* and the simulation does not cover them, the wire formats or the client library.
- *Every broker holds the whole catalogue.* More brokers make room for more clients, but not for more topics: with 100,000 topics, each costs
  1.2 KiB at every broker.

The design suits a handful of brokers under one operator, where it matters to know what exists and what was lost.
