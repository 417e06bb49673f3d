// The report's diagrams. Every name in code type is one in the source.

#import "draw.typ": *

#let overview = canvas(58, {
  let both = arrow.with(tail: "arrow")
  panel(0, 0, 22, 7)[Publisher]
  panel(46, 0, 22, 7)[Subscriber]
  panel(0, 17, 22, 8)[*Broker A*]
  panel(46, 17, 22, 8)[*Broker B*]
  panel(23, 33, 22, 8)[*Broker C*]
  panel(23, 51, 22, 7)[Directory]
  arrow((11, 7), (11, 17))
  arrow((57, 17), (57, 7))
  tag(34, 12)[client protocol]
  both((22, 21), (46, 21))
  both((17, 25), (28, 33))
  both((51, 25), (40, 33))
  tag(34, 25.5)[gRPC links]
  arrow((6, 25), (6, 54.5), (23, 54.5), dashed: true)
  arrow((62, 25), (62, 54.5), (45, 54.5), dashed: true)
  arrow((34, 41), (34, 51), dashed: true)
  tag(40, 46)[leases]

  panel(82, 0, 55, 10, tint: "edge")[*transport* \ TCP, TLS, UDP, unix, shm, in-process]
  panel(82, 14, 55, 7, tint: "edge")[*adapter*: frames to commands and batches]
  panel(141, 0, 29, 21, tint: "edge")[*transport::grpc* \ links to peers, \ the lease]
  panel(82, 25, 88, 7, tint: "edge")[*hub*: the one lock, the clocks, waking tasks]
  panel(82, 36, 88, 7, tint: "core")[*engine*: stored topics; *node*: commands, clients and peers]
  for (index, name) in ("router", "catalogue", "mesh").enumerate() {
    panel(82 + 30.5 * index, 47, 27, 11, tint: "core", strong(name))
    arrow((95.5 + 30.5 * index, 43), (95.5 + 30.5 * index, 47))
  }
  arrow((109.5, 10), (109.5, 14))
  arrow((109.5, 21), (109.5, 25))
  arrow((155.5, 21), (155.5, 25))
  arrow((126, 32), (126, 36))
})

#let classes = canvas(179, {
  let width = 37
  let left = (0, 44.33, 88.67, 133)
  // Each row's top and height.
  let rows = ((0, 16), (22, 16), (44, 25.5), (75.5, 19), (100.5, 19), (141, 16), (163, 16))
  let cell(column, row, ..rest) = class(left.at(column), rows.at(row).first(), width, rows.at(row).last(), ..rest)
  let (edge, client) = (cell.with(tint: "edge"), cell.with(tint: "outside"))
  let north(column, row, along: 0.5) = (left.at(column) + width * along, rows.at(row).first())
  let south(column, row, along: 0.5) = (left.at(column) + width * along, rows.at(row).sum())
  let west(column, row) = (left.at(column), rows.at(row).first() + 10)
  let east(column, row) = (left.at(column) + width, rows.at(row).first() + 10)
  let owns = arrow.with(head: none, tail: "diamond")
  let uses = arrow.with(dashed: true)
  let implements = arrow.with(head: "triangle", dashed: true)
  let count((x, y), body) = tag(x + 3.6, y - 2, body)

  edge(0, 0, "Broker", ("start(Config)", "listen(Listen)", "connect(name)"))
  edge(1, 0, "Admission", ("permits: Arc<Semaphore>", "admit(stream, Arrival)", "refuse(stream, Refusal)"))
  edge(2, 0, "Native", ("hub: Arc<Hub>", "encoding: EncodingId", "run(stream, Arrival)"))
  edge(3, 0, "Connection", ("client: Client", "reader, writer", "run(stream)"))
  edge(0, 1, "grpc::lanes::Link", ("read_ordered(frames)", "read_control(frames)", "ordered_frames()"))
  edge(1, 1, "Hub", ("state: Mutex<State>", "visit(|engine| ...)", "now()"))
  edge(2, 1, "Stream", ("AsyncRead + AsyncWrite",), trait: true)
  edge(3, 1, "NativeEncoding", ("0: DeliveryEncoder",))
  cell(0, 2, "Catalogue", ("entries, patterns", "apply(broker, Change)", "holder(id)"))
  cell(1, 2, "Node", ("state: NodeState", "commands, outages", "command(..)", "publish(client, Batch)", "receive_ordered(..)", "tick(now), settle(now)"))
  cell(2, 2, "Router", ("subscriptions", "routes: Routes", "subscribe(Subscription)", "publish(.., Batch, ..)", "deliver(.., Batch, ..)", "outdate(Change)"))
  cell(3, 2, "Encoding", ("begin(Origin)", "encode(Route, number,", "    messages, Arena)"), trait: true)
  cell(0, 3, "Table", ("topics, interests", "as_changes()", "undoing()"))
  cell(1, 3, "Mesh", ("clock: Clock", "outputs, news", "gossip(Change)", "confirmed()"))
  cell(2, 3, "Links", ("any_holds()", "holds(peer, id)", "forward(peer, Origin,", "    pieces)"), trait: true)
  cell(3, 3, "Sinks", ("budget, total_budget", "waiting, pauses", "woken: Vec<ClientId>", "take_load(client, ..)"))
  cell(0, 4, "Claim", ("stamp: Stamp", "name, publisher", "owner: u64", "memory: Option<..>"))
  cell(1, 4, "Peer", ("address: Address", "link: Option<LinkId>", "heard_at: Duration"))
  cell(2, 4, "PeerSession", ("queue, queue_bytes", "applied, received", "report(number, ..)", "rewind(received, ..)"))
  cell(3, 4, "Sink", ("outbox: Outbox", "pace: Pace", "arrears: Option<..>", "report_missed()"))

  arrow(east(0, 0), west(1, 0))
  arrow(east(1, 0), west(2, 0))
  arrow(west(3, 0), east(2, 0))
  arrow(south(1, 0), north(1, 1))
  arrow(east(0, 1), west(1, 1))
  uses(south(2, 0), north(2, 1))
  uses(south(2, 0, along: 0.9), north(3, 1, along: 0.15))
  implements(south(3, 1), north(3, 2))
  owns(south(1, 1), north(1, 2))
  owns(west(1, 2), east(0, 2))
  owns(east(1, 2), west(2, 2))
  owns(east(2, 2), west(3, 2))
  tag(131, 52.3)[\*]
  owns(south(1, 2), north(1, 3))
  owns(south(2, 2, along: 0.9), north(3, 3, along: 0.15))
  uses(south(2, 2), north(2, 3))
  implements(east(1, 3), west(2, 3))
  for (column, row) in ((0, 2), (1, 3), (3, 3)) {
    owns(south(column, row), north(column, row + 1))
    count(north(column, row + 1))[\*]
  }
  arrow(south(0, 3), north(0, 4))
  count(north(0, 4))[\*]
  owns(east(1, 4), west(2, 4))
  tag(85.6, 107.8)[0..1]

  for (index, (draw, meaning)) in ((owns, "owns"), (arrow, "refers to"), (uses, "uses"), (implements, "implements")).enumerate() {
    draw((22 + 33 * index, 125), (32 + 33 * index, 125))
    at(34 + 33 * index, 124, meaning)
  }
  at(0, 131, line(length: 100%, stroke: (paint: accent, thickness: 0.6pt, dash: "dotted")))
  at(0, 135, text(accent)[*The client library*])

  client(0, 5, "Client", ("create(id, name)", "subscribe(..)", "publish(topic, data)"))
  client(1, 5, "Outbox", ("state: Mutex<State>", "room: Notify", "work: Notify"))
  client(2, 5, "Correlator", ("in_flight", "events: EventSink", "reconnected(..)"))
  client(3, 5, "Holdings", ("publications", "subscriptions", "retry_at"))
  client(0, 6, "Dialer", ("given, learned", "first(), again(..)"))
  client(1, 6, "Endpoint", ("tcp(..), udp(..)", "unix(..), shm(..)", "new(connector)"))
  client(2, 6, "Connector", ("connect()", "sibling(Address)"), trait: true)
  client(3, 6, "Five connectors", ("Tcp, Udp, Unix, Shm", "InProcess"))
  arrow(east(0, 5), west(1, 5))
  arrow(west(2, 5), east(1, 5))
  owns(east(2, 5), west(3, 5))
  owns(east(0, 6), west(1, 6))
  tag(42.3, 171.3)[\*]
  arrow(east(1, 6), west(2, 6))
  implements(west(3, 6), east(2, 6))
})

#let publish = sequence(
  head-width: 24,
  (
    (12, [Publisher], "outside"), (41, [A: Connection], "edge"), (70, [A: Node], "core"),
    (100, [B: Node], "core"), (129, [B: Connection], "edge"), (158, [Subscriber], "outside"),
  ),
  phase[Subscribing],
  send(5, 4, `SUB_TOPICS`),
  send(4, 3, `command`),
  send(3, 2, `Changes: Interest`),
  answer(2, 3, `applied`),
  answer(3, 5)[`Topics`, once every peer has applied it],
  phase[Publishing],
  send(0, 1)[many `PubData`],
  send(1, 2, `publish(Batch)`),
  act(2, lines: 2)[find the `Route`; encode once; \ queue in B's `PeerSession`],
  answer(1, 0)[`Ack`, if asked for],
  send(2, 3)[`Batch`, numbered],
  act(3, lines: 2)[`Router::deliver`: encode once; \ fill each sink's outbox],
  send(3, 4)[wake; `take_load`],
  send(4, 5)[many `SubData`],
  answer(3, 2)[`received`],
  act(2)[the `PeerSession` frees the frame],
)

#let crash = sequence(
  ((13, [Publisher], "outside"), (61, [Broker A], "outside"), (109, [Broker B], "outside"), (157, [Subscriber], "outside")),
  phase[The publisher crashes],
  send(0, 1)[the socket closes, or 6 s of silence],
  act(1)[serve what was read; withdraw its topics],
  send(1, 2)[last `Batch`; `Changes`: ended],
  send(2, 3)[last `SubData`; `PUBLISHER_GONE`],
  act(2)[end the topic's direct subscriptions],
  send(2, 1)[`Changes`: interest 0; `applied`],
  phase[Or broker A is killed],
  send(2, 1)[redial: refused, or 5 s of silence],
  act(2)[`MeshEvent::Lost`: undo A's whole `Table`],
  send(2, 3, `BROKER_LOST`),
  send(0, 2)[`Handshake` with the same `instance`; `CREATE_TOPICS`],
  send(3, 2)[`SUB_TOPICS`, for the same owner],
)

#let join = sequence(
  head-width: 28,
  ((14, [Client], "outside"), (61, [Directory], "outside"), (109, [New broker], "outside"), (156, [Each other broker], "outside")),
  send(2, 1)[`Register`: id, address, load],
  answer(1, 2)[`Brokers` that hold a lease],
  send(2, 3, tail: "arrow")[`Hello`, then `Open`],
  send(2, 3, tail: "arrow")[whole table, then `applied`],
  act(2)[all tried, or 4 s: `Joining` becomes `Serving`],
  send(0, 1, `Handshake`),
  answer(1, 0)[`USE_A_BROKER`, least loaded first],
  send(0, 2, `Handshake`),
  answer(2, 0)[`Shakehand`, with every broker's address],
)
