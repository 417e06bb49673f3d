package trefoil;

import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.Set;

/**
 * Reads a stored topic, in order within each partition, and joins again by itself after a loss.
 * It is meant for one thread; any other may close it.
 *
 * <p>In a group, delivery is at least once. Unless commits are manual, asking for the next message
 * counts the last one as handled, and that is committed shortly after.
 */
public final class Consumer implements AutoCloseable {
  private static final Duration RETRY_PAUSE = Duration.ofMillis(100);

  private final Duration timeout;
  private final boolean commitsByItself;
  private final Member member;
  private final Session session;
  private final Set<Runnable> siblings;
  private final Runnable closer = this::close;

  Consumer(Options options, List<String> brokers, ConsumerOptions what, Set<Runnable> siblings) {
    this.siblings = siblings;
    timeout = options.callTimeout;
    member = new Member(what);
    commitsByItself = member.isInGroup() && !what.manualCommits;
    session = new Session(options, brokers, member);
    session.start();
    try {
      member.tick(session.current());
      member.awaitBeginning(Deadline.after(timeout));
    } catch (TrefoilException e) {
      session.close();
      throw e;
    }
    siblings.add(closer);
  }

  /**
   * The next message, if one comes in this time.
   *
   * @throws GapException once, where retention has removed unread messages; reading then goes on
   */
  public Optional<StoredMessage> poll(Duration timeout) {
    Backlog.Entry entry = member.take(Deadline.after(timeout));
    if (entry != null && entry.gap() != null) {
      throw new GapException(entry.gap());
    }
    return Optional.ofNullable(entry).map(Backlog.Entry::message);
  }

  /**
   * Commits all that {@link #poll} has given, and waits until that is stored.
   *
   * @throws TrefoilException with {@link ErrorCode#FENCED} if some of it will be delivered again,
   *     because its partition had moved. The rest is committed, and the consumer stays usable.
   */
  public void commit() {
    if (!member.isInGroup()) {
      throw new IllegalStateException("only a consumer in a group can commit");
    }
    member.finishInHand();
    commitHandled();
    if (member.takeLostProgress()) {
      throw new TrefoilException(
          ErrorCode.FENCED, "a partition moved before the commit, so some messages will repeat");
    }
  }

  /**
   * Leaves. The message that was polled last is not committed, since an exception in its handling
   * may be what closes the consumer; call {@link #commit} first if it is done.
   */
  @Override
  public void close() {
    siblings.remove(closer);
    try {
      if (commitsByItself && !member.hasEnded()) {
        commitHandled();
      }
      Deadline.after(timeout).get(member.leave());
    } finally {
      session.close();
    }
  }

  private void commitHandled() {
    Deadline deadline = Deadline.after(timeout);
    while (true) {
      try {
        deadline.get(member.commit());
        return;
      } catch (TrefoilException e) {
        boolean passing = e.isTransient() || e.code() == ErrorCode.FENCED;
        if (!passing || deadline.hasPassed()) {
          throw e;
        }
        Deadline.after(RETRY_PAUSE).sleep();
      }
    }
  }
}
