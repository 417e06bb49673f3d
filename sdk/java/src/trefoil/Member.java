package trefoil;

import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import trefoil.bus.v1.Bus;

/** A consumer's side of the conversation with its broker: joining, credit and commits. */
final class Member implements Session.Listener {
  private final ConsumerOptions options;
  private final Backlog backlog = new Backlog();
  /** The connection that it has joined on, and the name that it was given; else null. */
  private Connection connection;
  private String name;
  /** A name that the broker may still count as a member. */
  private String former;
  private boolean joining;
  private boolean hasBegun;
  private int commitsUnderWay;
  private TrefoilException ended;

  Member(ConsumerOptions options) {
    this.options = options;
  }

  synchronized void awaitBeginning(Deadline deadline) {
    while (!hasBegun) {
      checkOpen();
      if (!deadline.await(this)) {
        throw new TrefoilException(ErrorCode.TIMED_OUT, "the broker has not answered the join");
      }
    }
  }

  /** The next entry, or null at the deadline. */
  synchronized Backlog.Entry take(Deadline deadline) {
    backlog.finishInHand();
    if (!options.manualCommits) {
      // A later commit speaks only for what is polled from here on.
      backlog.takeLostProgress();
    }
    do {
      checkOpen();
      Backlog.Entry entry = backlog.take();
      if (entry != null) {
        giveCredit();
        return entry;
      }
    } while (deadline.await(this));
    return null;
  }

  synchronized void finishInHand() {
    backlog.finishInHand();
  }

  /** Commits what was dealt with. The future is complete already if there is nothing to do. */
  synchronized CompletableFuture<Bus.Response> commit() {
    checkOpen();
    List<Bus.Position> positions = backlog.uncommitted();
    if (name == null || positions.isEmpty()) {
      return CompletableFuture.completedFuture(null);
    }
    CompletableFuture<Bus.Response> future = new CompletableFuture<>();
    String committer = name;
    Bus.Commit.Builder commit = Bus.Commit.newBuilder().setConsumer(name).addAllNext(positions);
    Connection.Answer answer =
        (response, failure) -> {
          committed(committer, positions, response, failure);
          Connection.completing(future).accept(response, failure);
        };
    if (!connection.request(Requests.of(request().setCommit(commit)), answer)) {
      stepOutside();
      return CompletableFuture.completedFuture(null);
    }
    commitsUnderWay++;
    return future;
  }

  synchronized boolean takeLostProgress() {
    return backlog.takeLostProgress();
  }

  synchronized boolean hasEnded() {
    return ended != null;
  }

  /** Gives up its partitions. The future completes once the group knows. */
  synchronized CompletableFuture<Bus.Response> leave() {
    CompletableFuture<Bus.Response> left = new CompletableFuture<>();
    // A failure changes nothing, since the end of the connection removes the member too.
    if (name == null || !connection.request(leaving(name), (ack, failure) -> left.complete(ack))) {
      left.complete(null);
    }
    ended(TrefoilException.closed());
    return left;
  }

  @Override
  public synchronized void tick(Connection current) {
    if (ended != null) {
      return;
    }
    if (name == null && !joining) {
      join(current);
    } else if (isInGroup() && !options.manualCommits && commitsUnderWay == 0) {
      commit();
    }
  }

  @Override
  public synchronized void pushed(Connection from, Bus.Response frame) {
    Bus.Page page = frame.getStored().getPage();
    if (!page.getConsumer().equals(name)) {
      return;
    }
    if (page.hasEnded()) {
      dismissed(TrefoilException.from(page.getEnded()));
    } else {
      backlog.receive(page);
      hasBegun = true;
      giveCredit();
      notifyAll();
    }
  }

  @Override
  public synchronized void lost(TrefoilException reason) {
    former = null;
    stepOutside();
  }

  @Override
  public synchronized void ended(TrefoilException reason) {
    ended = ended == null ? reason : ended;
    notifyAll();
  }

  boolean isInGroup() {
    return !options.join.getGroup().isEmpty();
  }

  private void join(Connection current) {
    if (former != null) {
      current.request(leaving(former), (response, failure) -> {});
      former = null;
    }
    Bus.Join.Builder join = options.join.toBuilder().addAllFrom(backlog.received());
    joining =
        current.request(
            Requests.of(request().setJoin(join)),
            (response, failure) -> joined(current, response, failure));
  }

  private synchronized void joined(Connection on, Bus.Response answer, TrefoilException failure) {
    joining = false;
    if (failure != null) {
      dismissed(failure);
    } else if (answer.getStored().getJoined().getSettings().hasQueue()) {
      String text = "the group is a work queue, which this library cannot consume";
      ended(new TrefoilException(ErrorCode.GROUP_CONFLICT, text));
    } else {
      connection = on;
      name = answer.getStored().getJoined().getConsumer();
      // One in no group knows where to resume only from its first page.
      hasBegun |= isInGroup();
      backlog.resetCredit();
      giveCredit();
      notifyAll();
    }
  }

  private synchronized void committed(
      String committer, List<Bus.Position> positions, Bus.Response answer, TrefoilException why) {
    commitsUnderWay--;
    if (!committer.equals(name)) {
      return;
    }
    if (why == null) {
      backlog.committed(positions, answer.getStored().getCommitted().getRefusedList());
    } else if (!why.isTransient()) {
      dismissed(why);
    }
  }

  /** The broker does not count it as a consumer. The next tick joins again, if that can help. */
  private void dismissed(TrefoilException why) {
    former = name;
    stepOutside();
    if (!why.isTransient() && why.code() != ErrorCode.FENCED) {
      ended(why);
    }
  }

  /** A member forgets what it held. One in no group keeps it, and resumes behind it. */
  private void stepOutside() {
    name = null;
    connection = null;
    if (isInGroup()) {
      backlog.keepOnly(Set.of());
    }
  }

  private void giveCredit() {
    Bus.Credit.Builder credit = name == null ? null : backlog.takeCredit();
    if (credit != null) {
      connection.send(Requests.of(request().setCredit(credit.setConsumer(name))));
    }
  }

  private Bus.Request.Builder leaving(String consumer) {
    return Requests.of(request().setLeave(Bus.Leave.newBuilder().setConsumer(consumer)));
  }

  private Bus.StoredRequest.Builder request() {
    return Requests.stored(options.topic);
  }

  private void checkOpen() {
    if (ended != null) {
      throw ended.here();
    }
  }
}
